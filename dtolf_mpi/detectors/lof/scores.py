"""The Local Outlier Factor of a dataset: its top list, or every score. All of it is collective.

Each function may drain the datasets that it is given.
"""

from dtolf_mpi.arrays import Array
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.vectors import as_vectors, measure
from dtolf_mpi.detectors.lof.new_rows import score_new_rows
from dtolf_mpi.detectors.lof.pipeline import run_lof
from dtolf_mpi.detectors.lof.ranking import AllScores, TopScores
from dtolf_mpi.detectors.lof.settings import Settings
from dtolf_mpi.errors import InputError
from dtolf_mpi.kernels.scores import finish_scores
from dtolf_mpi.search.planner import Client, Search, free_originals, start_search, use_one_dtype
from dtolf_mpi.search.row_values import InRowOrder


def rank_outliers(
    rows: Dataset, settings: Settings, top: int, keeps_search: bool = False
) -> tuple[Array, Search | None]:
    """The records of the top list, on every rank; and, if it is to be kept, the search.

    One more record follows the list only if it ties with the last, and so lost by its row alone.
    """
    ranking = TopScores(rows, min(top + 1, rows.total_rows), settings)
    search = _start(rows, settings, f"outliers --top {top}")
    kept = search.copy() if keeps_search else None
    records = run_lof(search, settings, ranking)
    if len(records) > top and records["key"][top] != records["key"][top - 1]:
        records = records[:top]
    if search.inputs[0] is not rows:  # users want to see their own values
        with rows.job.monitor.phase("reduce"):
            own = rows.in_row_order().fetch(records["row"])
        records["coordinates"][:, : rows.columns] = own
    return records, kept


def score_rows(rows: Dataset, settings: Settings, reference: Dataset | None = None) -> InRowOrder:
    """The (row, k) scores of this rank's rows. Iterating is not collective.

    With a `reference`, each row is scored among those rows alone, which also decide any scaling.
    """
    if not reference:
        search = _start(rows, settings, "scores")
        free_originals([rows], search.inputs)
        return run_lof(search, settings, AllScores(rows, settings))
    if rows.columns != reference.columns:
        raise InputError(
            f"the input has {rows.columns} columns, but the reference {reference.columns}"
        )
    measure(rows := rows.in_row_order())  # bad values are refused before the long part
    search, values = learn_reference(reference, settings, rows.total_rows)
    queries = as_vectors([rows], settings.metric, like=search.vectors).inputs[0]
    use_one_dtype([queries, *search.inputs])
    return score_new_rows(queries, search, values, settings)


def learn_reference(
    rows: Dataset, settings: Settings, new_rows: int = 0
) -> tuple[Search, InRowOrder]:
    """A search among the rows, and their values, as `AllScores` gives them with states.

    It is refused early if `new_rows` could not be scored among them afterwards.
    """
    search = _start(rows.in_row_order(), settings, "reference")
    if new_rows:
        needed = search.engine.list_footprint(rows, settings.demand)
        rows.job.budget.require(needed.least_bytes(new_rows + rows.total_rows), "scoring new rows")
    results = AllScores(rows, settings, with_states=True)
    return search.copy(), run_lof(search, settings, results)


def _start(rows: Dataset, settings: Settings, name: str) -> Search:
    settings.require_more_than_k(rows.total_rows, "rows")
    return start_search(
        [rows], settings, settings.shortest_lists.demand, Client(name, finish_scores)
    )

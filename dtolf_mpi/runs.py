"""One run of a command or function: from its inputs and options to its results.

The commands and the public functions both go through `Run`, so that they read, ask and report
alike. Everything here is collective.
"""

import logging
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import numpy as np

from dtolf_mpi.arguments import parse_within
from dtolf_mpi.arrays import Array, Floats, Ints, as_floats
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.ids import rows_at_once
from dtolf_mpi.data.inputs import paths_in
from dtolf_mpi.data.metric import Metric, MetricOptions
from dtolf_mpi.data.options import ReadOptions
from dtolf_mpi.data.selection import Selection, load_all, select
from dtolf_mpi.detectors.lof.scores import rank_outliers, score_rows
from dtolf_mpi.detectors.lof.settings import Settings
from dtolf_mpi.errors import InputError
from dtolf_mpi.io import libraries
from dtolf_mpi.io.drafts import agree_on_drafts, atomic_write, check_outputs, draft_for
from dtolf_mpi.io.output import PARQUET_SUFFIXES, Block, as_cells, write_json
from dtolf_mpi.kernels.lists import NO_INTS
from dtolf_mpi.pairs.top_pairs import PairSettings, find_pairs
from dtolf_mpi.parallel.job import Job, Resources
from dtolf_mpi.parallel.stats import gather_stats
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.report.explanation import explain as explain_outliers
from dtolf_mpi.results import Outliers, beside, ids_of_neighbours
from dtolf_mpi.search.neighbours import NeighbourSettings, find_neighbours
from dtolf_mpi.search.planner import Search
from dtolf_mpi.search.settings import SearchSettings
from dtolf_mpi.spill.budget import fit_heap
from dtolf_mpi.spill.spill_dict import SpillDict
from dtolf_mpi.version import __version__

_log = logging.getLogger(__name__)

S = TypeVar("S", bound=SearchSettings)
T = TypeVar("T")

_OUTPUTS = "output", "groups", "stats", "report"
_REPORTED, _REPORTED_COLUMNS = 1000, 30
# What decides a result, and so nothing of how it was computed.
_PARAMETERS = (
    *("resolution", "scale", "periodic", "order", "k", "duplicates", "top", "within", "unit"),
    *("metric", "rank_by", "smaller_k", "distinct", "hashes", "width", "seed", "version"),
)


class Run(Generic[S]):
    """Making one checks the options and the outputs, and reads the inputs."""

    def __init__(
        self,
        job: Job,
        sources: Mapping[str, Any],
        options: Mapping[str, Any],
        kind: Callable[..., S],
        owns_process: bool = False,
    ) -> None:
        """`options` has the keywords of a function, of which `kind` of settings takes its own.

        Only a run that `owns_process` may tune its allocator.
        """
        self.job, self._infinite = job, 0  # of the scores that this rank hands over
        with job.team.collective_errors():
            within, unit = parse_within(options.get("within"))
            options = {**options, "within": within, "unit": unit}
            self.outputs = {
                name: _path(name, options[name]) for name in _OUTPUTS if options.get(name)
            }
            reading, distances = _made(ReadOptions, options), _made(MetricOptions, options)
            paths = {name: paths_in(source) for name, source in sources.items()}
        require_same(job.team, (paths, reading, distances, sorted(self.outputs)))
        selections = select(job, sources, reading, distances.purpose)
        with job.team.collective_errors():
            boxes = {part.periods for each in selections for part in each.parts} - {()}
            names = [each.choice.names for each in selections]
            metric = (
                distances.settle(names, boxes) if kind is not SearchSettings else _stored(boxes)
            )
            self.settings: S = _made(kind, {**options, "metric": metric})
            self._check_outputs(selections)
        require_same(job.team, self.settings)
        # Only now, so that the budget counts the libraries that these files need.
        job.use(cast(Resources, options))
        job.budget.set_aside(libraries.growth_bytes())
        if owns_process:
            fit_heap(job.budget)
            agree_on_drafts(job.team.broadcast({p: draft_for(p) for p in self.outputs.values()}))
        self._tell_choices(selections)
        self._title, self.reading = _title_of(paths), reading
        self.choices = [each.choice for each in selections]
        self.datasets = load_all(job, selections, reading, metric)
        for rows in self.datasets:
            if count := len(rows.numbering.dropped):
                _log.info(f"dropped {count:,} of {rows.input_starts[-1]:,} rows for missing values")
                job.monitor.facts["dropped"] = job.monitor.facts.get("dropped", 0) + count

    def outliers(self: "Run[Settings]", top: int | Fraction, explain: bool) -> Outliers:
        (rows,), kept = self.datasets, self._kept()
        found, search = find_outliers(rows, self.settings, top, explain, keeps_search=bool(kept))
        self._infinite = 0 if self.job.team.rank else int(np.isinf(found.lof).sum())
        reported = rows.numbering.reported(found.row)
        shown = replace(found, row=reported, ids=rows.fetch_ids(reported))
        self._report(kept, search, shown.columns(), len(found), [found.row], found.k_distance)
        return shown

    def scores(self: "Run[Settings]") -> Iterator[tuple[Ints, list[Array]]]:
        """This rank's rows of the input, and their (row, k) scores. Iterating is local."""
        rows, *reference = self.datasets

        def counted(block: tuple[int, list[Array]]) -> list[Array]:
            self._infinite += int(np.isinf(block[1][0].max(axis=1)).sum())
            return block[1]

        blocks = map(counted, score_rows(rows, self.settings, *reference))
        return rows.every_row(blocks, [np.nan], len(self.settings.each_k))

    def neighbours(
        self: "Run[NeighbourSettings]", out: Sequence[Array] | None = None
    ) -> Iterator[tuple[Ints, Block]]:
        """This rank's rows of the input, and their neighbours, distances and ids.

        Iterating is local. Where it is faster, the two arrays of `out` are filled instead.
        """
        rows, targets, k = self.datasets[0], self.datasets[-1], self.settings.k
        is_plain = not any(len(each.numbering.dropped) or each.ids for each in self.datasets)
        if out and is_plain and self.job.team.size == 1:
            find_neighbours(self.datasets, self.settings, out)
            return iter(())
        blocks = (table for _, table in find_neighbours(self.datasets, self.settings))
        tables = (
            (numbers, {"neighbour": targets.numbering.reported(found), "distance": distance})
            for numbers, (found, distance) in rows.every_row(blocks, [-1, np.inf], k)
        )
        if not rows.ids and not targets.ids:
            return tables
        # Fetching ids is collective, so all are fetched before any is written.
        waiting = SpillDict[int, tuple[Ints, Block]](self.job.budget)
        for turn in range(int(self.job.team.reduce(len(rows.result_spans(k)), "MAX"))):
            numbers, table = next(tables, (NO_INTS, {"neighbour": NO_INTS.reshape(0, k)}))
            ids = {name: column.take(numbers) for name, column in rows.ids.items()}
            found = table["neighbour"]
            ids |= ids_of_neighbours(found, targets.fetch_ids(found[found >= 0]))
            if len(numbers):
                waiting[turn] = numbers, beside({"row": numbers, **table}, ids)
        return (
            (n, {key: table[key] for key in list(table)[1:]}) for _, (n, table) in waiting.drain()
        )

    def pairs(self: "Run[PairSettings]", is_for_all: bool) -> tuple[int, Iterator[Block]]:
        """Their count, and their blocks. Only rank 0 gets those, unless it `is_for_all`."""
        kept = self._kept()
        found = find_pairs(self.datasets, self.settings, bool(kept), holds_all=is_for_all)
        count, blocks, search, is_cut_in_tie = found
        if is_cut_in_tie:
            _warn(self.job, "the list ends inside a tie: more pairs are as close as the last one")
        first = next(blocks)
        if kept:
            head = {name: values[:_REPORTED] for name, values in first.items()}
            ends = [head["row_a"], head["row_b"]]
            self._report(kept, search, self._as_reported(head, is_for_all), count, ends)
        step = min(rows_at_once(rows.ids) for rows in self.datasets)
        pieces = (
            {name: values[start : start + step] for name, values in block.items()}
            for block in chain([first], blocks)
            for start in range(0, max(len(block["row_a"]), 1), step)
        )
        return count, (self._as_reported(piece, is_for_all) for piece in pieces)

    def parameters(self) -> dict[str, Any]:
        """Not collective. The settings that a result file records."""
        known = vars(self.settings) | vars(self.settings.metric)
        known |= {"metric": known["name"], "version": __version__}
        return {
            name: str(value) if isinstance(value, int) and value >= 2**63 else value  # beyond HDF5
            for name in _PARAMETERS
            if (value := known.get(name)) not in (None, ())
        }

    def finish(self) -> None:
        """Tell what was chosen, and write any statistics."""
        job, facts = self.job, self.job.monitor.facts
        infinite, resumed = job.team.reduce([self._infinite, job.monitor.counts["resumed"]])
        if infinite and isinstance(self.settings, Settings):
            _warn(job, f"{infinite:,} of these scores are infinite: {self.settings.why_infinite}")
        if resumed:
            tasks = f"{resumed:,} finished partitions or pairs of blocks"
            _log.info(f"resumed: took {tasks} from the checkpoint in {job.checkpoint.folder}")
        plain = (name for name in facts if not isinstance(facts[name], list | dict))
        if summary := ", ".join(f"{name}: {facts[name]}" for name in plain):
            _log.info(summary)
        if "stats" in self.outputs:
            stats = gather_stats(job)
            with job.team.collective_errors():
                if job.team.rank == 0:
                    write_json(self.outputs["stats"], stats)

    def _check_outputs(self, selections: Sequence[Selection]) -> None:
        """Not collective. Refuse an output that lacks its library, or would harm an input."""
        tables = [path for path in self.outputs.values() if path.suffix.lower() in PARQUET_SUFFIXES]
        if tables:
            libraries.arrow("parquet")
        if "report" in self.outputs:
            libraries.optional("plotly.offline", "a report")
        if self.job.team.rank or not self.outputs:
            return
        check_outputs(list(self.outputs.values()), [f for s in selections for f in s.source.files])
        for folder in (path.resolve() for each in selections for path in each.source.paths):
            if inside := [path for path in tables if folder in path.resolve().parents]:
                raise InputError(f"cannot write {inside[0]}: it would become part of the input")

    def _tell_choices(self, selections: Sequence[Selection]) -> None:
        facts, first = self.job.monitor.facts, selections[0].choice
        names = (each.source.readers[0].dataset for each in selections)
        if datasets := " and ".join(dict.fromkeys(filter(None, names))):
            facts["dataset"] = datasets
        facts["columns"], facts["left_out"] = first.names, first.reasons()
        if type(self.settings) is not SearchSettings:
            facts["metric"] = self.settings.metric.name
        for _, choice, _ in selections if _log.isEnabledFor(logging.INFO) else ():
            _log.info(f"{choice.schema.label}: {choice.describe()}")

    def _kept(self) -> list[Dataset]:
        """The rows for a report, which comes after the job has drained them."""
        return [rows.copy() for rows in self.datasets if "report" in self.outputs]

    def _as_reported(self, pairs: Block, is_for_all: bool) -> Block:
        """The pairs in the inputs' own row numbers, and with their ids."""
        a, b = self.datasets[0], self.datasets[-1]
        table = {n: v if is_for_all or not self.job.team.rank else v[:0] for n, v in pairs.items()}
        row_a, row_b = a.numbering.reported(table["row_a"]), b.numbering.reported(table["row_b"])
        ids = a.fetch_ids(row_a, "_a") | b.fetch_ids(row_b, "_b")
        return beside({**table, "row_a": row_a, "row_b": row_b}, ids)

    def _report(
        self,
        kept: list[Dataset],
        search: Search | None,
        table: Block,
        total: int,
        ends: list[Ints],
        reaches: Floats | None = None,
    ) -> None:
        """Write any report. It comes before the table, since a closed pipe would end the job."""
        if not kept:
            return
        from dtolf_mpi.report.page import render
        from dtolf_mpi.report.picture import draw

        ends = [rows[:_REPORTED] for rows in ends]
        picture, close_ups = draw(kept, search, ends, reaches, self.settings.metric)
        stats, reported = gather_stats(self.job), kept[-1].numbering.reported
        with self.job.team.collective_errors():
            if self.job.team.rank == 0:
                close_ups = [replace(each, rows=reported(each.rows)) for each in close_ups]
                cells = {n: as_cells(table[n][:_REPORTED]) for n in list(table)[:_REPORTED_COLUMNS]}
                title = f"{'Outliers' if len(ends) == 1 else 'Closest pairs'} of {self._title}"
                page = render(title, self.parameters(), cells, total, picture, close_ups, stats)
                with atomic_write(self.outputs["report"]) as draft:
                    draft.write_text(page, encoding="utf-8")


def find_outliers(
    rows: Dataset,
    settings: Settings,
    top: int | Fraction,
    explain: bool = False,
    keeps_search: bool = False,
) -> tuple[Outliers, Search | None]:
    """In the job's own row numbers. It may drain `rows`, but can keep their search for a report."""
    kept = rows.copy() if explain else None
    length = top if isinstance(top, int) else math.ceil(top * rows.total_rows)
    records, search = rank_outliers(rows, settings, length, keeps_search or explain)
    if len(records) > length:
        last, left_out = rows.numbering.reported(records["row"][-2:])
        tie = f"row {left_out} has the same score as row {last}, and is left out"
        _warn(rows.job, f"the list ends inside a tie: {tie}")
        records = records[:length]
    found = Outliers(
        row=records["row"].copy(),
        lof=records["lof_by_k"].max(axis=1),
        k_distance=settings.metric.distance_of(records["square"].copy()),
        copies=records["copies"].copy(),
        coordinates=as_floats(records["coordinates"][:, : rows.columns]) + 0.0,  # -0.0 is 0.0
        column_names=rows.names,
        lof_by_k=dict(zip(settings.each_k, records["lof_by_k"].T.copy(), strict=True)),
        explanation=explain_outliers(kept, search, records, settings) if kept and search else {},
    )
    return found, search


def _warn(job: Job, message: str) -> None:
    """Not collective. Python shows a warning also to callers who have set up no logging."""
    if job.team.rank == 0:
        _log.warning(message)


def require_same(team: Team, arguments: object) -> None:
    """Ranks that were called differently would fall out of step."""
    first = team.broadcast(arguments)
    with team.collective_errors():
        if arguments != first:
            raise InputError(f"rank {team.rank} passed {arguments}, but rank 0 passed {first}")


def _made(kind: Callable[..., T], options: Mapping[str, Any]) -> T:
    """A dataclass from those of the options that are its fields."""
    names = (field.name for field in fields(kind))  # type: ignore[arg-type]
    return kind(**{name: options[name] for name in names if name in options})


def _stored(boxes: set[tuple[float, ...]]) -> Metric:
    """Writing a store measures nothing, but the store can keep only one periodic box."""
    if len(boxes) > 1:
        raise InputError("the files have periodic boxes of different sizes; store them apart")
    return Metric()


def _path(name: str, given: Any) -> Path:
    suffix = {"report": ".html", "stats": ".json"}.get(name, "")
    if not isinstance(given, str | os.PathLike) or not str(given).lower().endswith(suffix):
        raise InputError(f"{name} must be a path that ends in {suffix}, not {given!r}")
    return Path(given).expanduser()


def _title_of(paths: Mapping[str, list[Path]]) -> str:
    name, own = next(iter(paths.items()))
    return (own[0].name if own else name) + (f" and {len(own) - 1} more" if len(own) > 1 else "")

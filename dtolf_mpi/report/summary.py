"""The words that open a report: what was scored, how, and what the score means."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.data.metric import Metric
from dtolf_mpi.report.viewers.vectors import is_one_vector
from dtolf_mpi.report.wording import and_list, counted, number

_DISTANCES = {
    "euclidean": "The straight line between two rows",
    "manhattan": "The sum of the differences between two rows",
    "chebyshev": "The largest difference between two rows in any column",
    "cosine": "Cosine: 0 for rows that point the same way, and 1 at a right angle",
    "haversine": "Along the Earth's surface, in {unit}",
    "sky": "The angle on the sky, in {unit}",
    "hamming": "The share of the columns in which two rows differ",
    "bits": "The number of bits in which two rows differ",
    "lsh": "The share of random hashes in which two rows differ; it follows the straight line",
}
_SCALES = {
    "standard": "its mean and standard deviation",
    "robust": "its median and quartiles",
    "minmax": "its range",
}
_MEANINGS = {
    "lof": "lof, the Local Outlier Factor, compares a row with its {k} nearest neighbours{among}. "
    "Near 1, the row has as much room around it as they have. At 2, it has about twice as much.",
    "k_distance": "k_distance is how far one must go from a row to find {k} neighbours{among}. "
    "It is high for isolated rows, and for all rows of a sparse region.",
    "mean_distance": "mean_distance is the mean distance from a row to its {k} nearest "
    "neighbours{among}. It is high for isolated rows, and for all rows of a sparse region.",
    "global_distance": "global_distance is how far a row is from the bulk of the table: how far "
    "one must go from it to take in a small share of the rows{among}. It is high for extreme "
    "values, also where several rows share them. A row's neighbours are the nearest of a "
    "fixed sample.",
    "distance": "Each result is two rows that are close together, the closest first. "
    "At a distance of 0 they are copies, as far as these columns and this distance can tell.",
}


class Input(NamedTuple):
    title: str
    rows: int  # that were used
    dropped: int
    names: Sequence[str]


def describe_run(
    inputs: Sequence[Input],
    left_out: Mapping[str, str],
    metric: Metric,
    parameters: Mapping[str, Any],
    score: str,
    total: int,
    unscored: int,
) -> list[tuple[str, str]]:
    """Return (heading, sentence) for each fact. `left_out` has the reason for each column."""
    are_pairs = score == "distance"
    sizes = [f"{counted(each.rows, 'row')} of {each.title}" for each in inputs]
    keys, recall = and_list(group_keys(parameters)), parameters.get("recall", 1)
    facts = {
        "Compared" if are_pairs else "Scored": sizes[0],
        "With" if are_pairs else "Against": "".join(sizes[1:]),
        "Groups": keys and f"Each row is compared only with rows of the same {keys}",
        "Columns": "; against ".join(dict.fromkeys(_columns(each.names) for each in inputs)),
        "Not used": _left_out(
            {n: why for n, why in left_out.items() if n not in group_keys(parameters)}
        ),
        "Dropped": _dropped(inputs),
        "No score": f"{counted(unscored, 'row')}, in groups that are too small" * (unscored > 0),
        "Distance": _distance(metric, score, bool(keys)),
        "Listed": _listed(parameters, metric, are_pairs, total),
        "Recall": f"Each true pair was found with probability at least {recall}" * (recall < 1),
    }
    return [(heading, sentence) for heading, sentence in facts.items() if sentence]


def describe_score(
    score: str, parameters: Mapping[str, Any], has_reference: bool, merges_copies: bool
) -> str:
    each_k = [*np.ravel(parameters.get("smaller_k", ())), *np.ravel(parameters.get("k", ()))]
    among = " in the reference" * has_reference
    if group_keys(parameters):
        among = " in its group" + " of the reference" * has_reference
    text = _MEANINGS[score].format(k=max(each_k, default=0), among=among)
    if score == "lof" and len(each_k) > 1:
        text += (
            f" It is the largest of the scores with {and_list(list(map(str, each_k)))} neighbours."
        )
    if group_keys(parameters) and score not in ("distance", "global_distance"):
        text += " A small group uses fewer neighbours."
    text += " Rows with the same values are listed once, with their copies." * merges_copies
    return text + " A high score marks a row as unusual, not as wrong." * (score != "distance")


def group_keys(parameters: Mapping[str, Any]) -> list[str]:
    return parameters["by"].split(",") if "by" in parameters else []


def _columns(names: Sequence[str]) -> str:
    return (
        f"{len(names):,} numbers a row, {names[0]} to {names[-1]}"
        if is_one_vector(names)
        else and_list(names)
    )


def _left_out(reasons: Mapping[str, str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        by_reason.setdefault(reason, []).append(name)
    return "; ".join(
        f"{and_list(names, 12)} ({why})" for why, names in list(by_reason.items())[:12]
    )


def _dropped(inputs: Sequence[Input]) -> str:
    counts = [
        f"{each.dropped:,} of {counted(each.rows + each.dropped, 'row')}"
        + f" of {each.title}" * (len(inputs) > 1)
        for each in inputs
        if each.dropped
    ]
    return f"{and_list(counts)}, for missing values" if counts else "No rows"


def _distance(metric: Metric, score: str, has_groups: bool) -> str:
    is_global = score == "global_distance"
    name, scale = ("manhattan", "robust") if is_global else (metric.name, metric.scale)
    parts = [_DISTANCES[name].format(unit=metric.unit_name)]
    if metric.resolution:
        parts.append(f"with values rounded to steps of {number(metric.resolution, 7)}")
    if scale:
        parts.append(f"with each column scaled by {_SCALES[scale]}" + " in the group" * has_groups)
    elif name in ("euclidean", "manhattan", "chebyshev"):
        parts.append("in the columns' own units")
    if metric.periodic:
        sides = " \u00d7 ".join(number(side, 7) for side in metric.periodic)
        parts.append(f"in a periodic box of {sides}")
    return ", ".join(parts)


def _listed(parameters: Mapping[str, Any], metric: Metric, are_pairs: bool, total: int) -> str:
    if are_pairs:
        text = f"The {counted(total, 'closest pair')}" if total else "No pairs"
        if (within := parameters.get("within")) is not None:
            text += f" within {number(within, 15)}" + f" {metric.unit_name}" * metric.is_spherical
        return text + ", not counting copies" * bool(parameters.get("distinct"))
    text = f"The {counted(total, 'highest score')}" if total else "No scores"
    above = parameters.get("above")
    return text if above is None else f"{text} above {number(above, 15)}"

"""From a call's inputs and options to the columns that will be read. All of it is collective."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple

from dtolf_mpi.data.checks import drop_missing
from dtolf_mpi.data.columns import Choice, Purpose
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.inputs import Input
from dtolf_mpi.data.keys import require_keys
from dtolf_mpi.data.loader import load
from dtolf_mpi.data.metric import Metric
from dtolf_mpi.data.missing import MissingRule
from dtolf_mpi.data.options import ReadOptions
from dtolf_mpi.data.pairing import choose_alike, choose_like, options_for
from dtolf_mpi.data.parts import Part
from dtolf_mpi.data.verdicts import Verdict
from dtolf_mpi.errors import InputError, listing
from dtolf_mpi.io.names import angle_pairs
from dtolf_mpi.parallel.job import Job


class Selection(NamedTuple):
    """An input, and what will be read of it."""

    source: Input
    choice: Choice
    parts: list[Part]


def select(
    job: Job, sources: Mapping[str, Any], options: ReadOptions, purpose: Purpose
) -> list[Selection]:
    """`sources` has the paths or rows of one input or two. A reference's ids are never written."""
    inputs = [
        Input(job.team, name, source, options.hints(place > 0), name != "reference", options.by)
        for place, (name, source) in enumerate(sources.items())
    ]
    with job.team.collective_errors():
        choices = choose_alike(inputs, options, purpose, "reference" in sources)
        pairs = list(zip(inputs, choices, strict=True))
        for source, choice in pairs:
            keys = set(source.key_columns) & set(choice.left_out)
            choice.left_out.update(dict.fromkeys(keys, Verdict("a key of the groups")))
        selections = [Selection(source, choice, source.parts(choice)) for source, choice in pairs]
        _check_one_projection([part for each in selections for part in each.parts])
    return selections


def _check_one_projection(parts: Sequence[Part]) -> None:
    """Not collective. A table of plain x and y may be in any, but angles are in none."""
    labels = {name: part.reader.label for part in parts for name in part.projections if name}
    if labels and (angular := [p for p in parts if angle_pairs(p.schema.names, p.columns)]):
        labels["degrees"] = angular[0].reader.label
    if len(labels) > 1:
        found = listing(f"{label} is in {name}" for name, label in labels.items())
        raise InputError(f"the points lie in different reference systems: {found}; convert them")


def load_all(
    job: Job, selections: Sequence[Selection], options: ReadOptions, metric: Metric
) -> list[Dataset]:
    keeps_boxes, datasets = len(selections) == 1 and metric.keeps_values and not options.by, []
    for source, choice, parts in selections:
        is_from_files = bool(source.paths) and any(part.reader.is_judged for part in parts)
        is_settled = "none" in map(str.lower, options.missing_values)
        rule = MissingRule(
            has_fills=True,
            values=options.missing_numbers,
            has_zero_rows=metric.name == "cosine" and not metric.scale,
            asks_about_nines=is_from_files
            and not is_settled
            and metric.name not in ("bits", "hamming"),
            label=choice.schema.label,
            spelled_values=options.missing_values,
            titles=list(map(choice.schema.title_of, choice.used)),
            narrow=None
            if metric.is_spherical or metric.periodic
            else partial(_narrowed, selections),
        )
        rows = load(job, source, choice, parts, rule, keeps_boxes)
        rows.keys = {name: rows.ids[name] for name in source.key_names}
        rows.ids = {name: rows.ids[name] for name in source.shown_ids}
        if options.missing == "drop" and not rows.store:
            with job.monitor.phase("read"):
                rows = drop_missing(rows)
        datasets.append(require_keys(rows, options.missing == "drop") if rows.keys else rows)
    return datasets


def load_like(job: Job, source: Any, lead: Choice, options: ReadOptions, metric: Metric) -> Dataset:
    """New rows, with the columns that match those chosen in another input. They have no ids."""
    options = copy(options)
    options.columns = options.id = ()
    new = Input(job.team, "new", source, options.hints(False), carries_ids=False)
    choice = choose_like(lead, new, Purpose(metric.name))
    return load_all(job, [Selection(new, choice, new.parts(choice))], options, metric)[0]


def _narrowed(selections: Sequence[Selection], kept: list[int]) -> dict[str, list[str]]:
    choices = [selection.choice for selection in selections]
    columns = [[choice.used[place] for place in kept] for choice in choices]
    return options_for([choice.schema for choice in choices], columns)

"""The rows at the locations of a top list, which --kept leaves out."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from dtolf_mpi.arrays import Ints
from dtolf_mpi.data.dataset import Dataset, values_of
from dtolf_mpi.data.vectors import as_vectors
from dtolf_mpi.data.words import hash_rows, in_words, number_distinct
from dtolf_mpi.detectors.by_group import Scene, revisit
from dtolf_mpi.detectors.settings import Settings
from dtolf_mpi.partition.buckets import storage_of
from dtolf_mpi.search.planner import Search
from dtolf_mpi.spill.spill_dict import SpillDict


def find_copies(
    inputs: Sequence[Dataset], settings: Settings, search: Search | None, listed: Ints
) -> Iterator[Ints]:
    """Collective, though iterating is not. Each row at a listed row's location, on some rank."""
    job, keys = inputs[0].job, itertools.count()
    found = SpillDict[int, Ints](job.budget)
    job.budget.require(len(listed) * 32 * (inputs[0].columns + 3), "removing so many locations")

    def visit(scene: Scene) -> None:
        points, own = _points_of(scene), [np.empty(0, np.int64)]
        storage = storage_of(points.no_rows, is_packed=False)  # large integers count as floats
        centres = in_words(values_of(points, scene.rows), storage)
        centres = centres[number_distinct(centres)[1]]
        hashes = hash_rows(centres)
        with points.job.team.collective_errors():
            for rows, block in points.pieces():
                words = in_words(block, storage)
                alike = np.flatnonzero(np.isin(hash_rows(words), hashes))
                locations = number_distinct(np.concatenate([centres, words[alike]]))[0]
                own.append(rows[alike[locations[len(centres) :] < len(centres)]])
        found[next(keys)] = scene.rows_of(0, np.concatenate(own))

    if len(listed):
        with job.aside("copies"):
            revisit(inputs, settings, search, listed, visit)
    return (rows for _, rows in found.drain())


def _points_of(scene: Scene) -> Dataset:
    if scene.search:
        return scene.search.inputs[0]
    like = as_vectors(scene.inputs[-1:], scene.settings.metric)
    if len(scene.inputs) == 1:
        return like.inputs[0]
    return as_vectors(scene.inputs[:1], scene.settings.metric, like).inputs[0]

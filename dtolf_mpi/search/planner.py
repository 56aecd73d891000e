"""Starting a search: the checks, the points, and the one choice of an engine. All is collective."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from dtolf_mpi.arrays import Floats, as_floats, common_dtype
from dtolf_mpi.data.dataset import Dataset
from dtolf_mpi.data.signatures import Hashes, SignatureLayout, choose_width, sign
from dtolf_mpi.data.vectors import Vectors, as_vectors, measure_vectors, note_a_dominant_column
from dtolf_mpi.errors import InputError
from dtolf_mpi.partition.buckets import storage_of
from dtolf_mpi.partition.footprint import Footprint, start_job
from dtolf_mpi.search.blocks.engine import Blocks
from dtolf_mpi.search.blocks.filters import Uint8Filter, VectorFilter
from dtolf_mpi.search.boxes.engine import Boxes
from dtolf_mpi.search.costs import Trial
from dtolf_mpi.search.engine import Engine
from dtolf_mpi.search.settings import Demand, DistanceSettings, SearchSettings

# Up to these, boxes win or come close, and planning would show in a short run.
_FEW_COLUMNS, _SOME_COLUMNS, _FEW_ROWS = 5, 8, 20_000
_SAMPLE, _SAMPLE_VALUES = 8192, 2**21  # for the principal components


class Client(NamedTuple):
    """Who asks for a search."""

    name: str  # with the settings, it tells this job's checkpoint from another's
    kernel: Callable[..., Any]  # one that it runs: if that is not cached, the job must compile


class Search(NamedTuple):
    """Points that are ready to be searched, and the engine that suits them."""

    vectors: Vectors
    engine: Engine

    @property
    def inputs(self) -> list[Dataset]:
        return self.vectors.inputs

    def copy(self) -> "Search":
        """For a second search, since the first drains the points."""
        return self.among([rows.copy() for rows in self.inputs])

    def among(self, inputs: list[Dataset]) -> "Search":
        """The same engine, for other points in the same space."""
        return self._replace(vectors=self.vectors._replace(inputs=inputs))


class Signatures(NamedTuple):
    """Rows as packed words, for the metrics hamming, bits and lsh."""

    inputs: list[Dataset]
    fields: SignatureLayout
    divisor: int  # from the positions that differ to the distance

    def distance_of(self, squares: Floats) -> Floats:
        return squares / self.divisor


def start_search(
    inputs: Sequence[Dataset],
    settings: SearchSettings,
    demand: Demand,
    client: Client,
    like: Vectors | None = None,
) -> Search:
    """Refuse a job that cannot be done, turn its rows into points, and choose an engine.

    The queries are rows of the first input, and the targets of the last. `like` is as for
    `as_vectors`.
    """
    kind = Blocks if _may_use_blocks(inputs[-1], settings) else Boxes
    _start(inputs, settings, kind.footprint(inputs[0], demand), client)
    vectors = as_vectors(inputs, settings.metric, like)
    if not inputs[0].job.whole:
        note_a_dominant_column(vectors.world, settings.metric, inputs[0].names)
    use_one_dtype(vectors.inputs)
    return Search(vectors, choose_engine(vectors.inputs, settings, demand))


def start_signatures(
    inputs: Sequence[Dataset], settings: DistanceSettings, footprint: Footprint, client: Client
) -> Signatures:
    """As `start_search`, for a metric on signatures. It puts any chosen width in `settings`."""
    _start(inputs, settings, footprint, client)
    ordered, name, hashes = [rows.in_row_order() for rows in inputs], settings.metric.name, None
    if settings.hashes:
        for rows in ordered:
            measure_vectors(rows)
        settings.width = settings.width or choose_width(ordered)
        inputs[0].job.monitor.facts["width"] = settings.width
        hashes = Hashes(settings.hashes, settings.width, settings.seed or 0)
    signatures, fields = sign(ordered, name, hashes)
    return Signatures(signatures, fields, 1 if name == "bits" else fields.positions)


def check_columns(inputs: Sequence[Dataset]) -> None:
    if inputs[0].columns != inputs[-1].columns:
        raise InputError(
            f"the first input has {inputs[0].columns} columns, "
            f"but the one it is matched against has {inputs[-1].columns}"
        )


def use_one_dtype(inputs: Sequence[Dataset]) -> None:
    """Not collective. Equal values must have equal bytes in whichever input they are."""
    dtype = common_dtype(rows.dtype for rows in inputs)
    for rows in inputs:
        rows.dtype = dtype


def free_originals(inputs: Sequence[Dataset], converted: Sequence[Dataset]) -> None:
    """Not collective. For a client that does not show the input's own values."""
    for rows, points in zip(inputs, converted, strict=True):
        if rows is not points:
            rows.blocks.clear()


def choose_engine(inputs: Sequence[Dataset], settings: SearchSettings, demand: Demand) -> Engine:
    """Boxes for few columns; otherwise whichever engine and filter cost least on a sample."""
    job, space = inputs[0].job, settings.metric.space

    def choose_filter() -> VectorFilter | None:
        values = min(_SAMPLE_VALUES, job.budget.work // 64)
        samples = [as_floats(rows.sample(_SAMPLE, values)) for rows in inputs]
        best = None
        if job.team.rank == 0:
            targets = inputs[-1]
            row_bytes = targets.columns * storage_of(targets.no_rows, False).itemsize
            trial = Trial(samples, targets.total_rows, row_bytes, demand, space)
            cost, best = trial.best_filter()
            if settings.engine == "auto" and trial.are_boxes_cheaper(cost):
                best = None
        return job.team.broadcast(best)

    filter = None
    if _may_use_blocks(inputs[-1], settings):
        with job.monitor.phase("plan"):
            filter = job.checkpoint.decide("engine", choose_filter)
    job.monitor.facts["engine"] = "blocks" if filter else "boxes"
    if not filter:
        return Boxes(space)
    name = "bytes" if isinstance(filter, Uint8Filter) else "products"
    job.monitor.facts.update(filter=name, components=filter.projection.components)
    return Blocks(filter)


def _may_use_blocks(rows: Dataset, settings: SearchSettings) -> bool:
    few = _SOME_COLUMNS if rows.total_rows <= _FEW_ROWS else _FEW_COLUMNS
    is_wide = rows.columns > few and not settings.metric.periodic
    return settings.engine == "blocks" or (settings.engine == "auto" and is_wide)


def _start(
    inputs: Sequence[Dataset], settings: SearchSettings, footprint: Footprint, client: Client
) -> None:
    check_columns(inputs)
    inputs[0].job.monitor.counts.update(eliminated=0, sent=0)
    start_job(inputs, footprint, client.kernel, {"command": client.name} | asdict(settings))

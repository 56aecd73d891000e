"""Rows as packed signatures, whose distance is the number of positions that differ."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints, as_floats
from dtolf_mpi.data.dataset import BLOCK_TASK_BYTES, Dataset
from dtolf_mpi.data.vectors import measure
from dtolf_mpi.data.words import in_words
from dtolf_mpi.errors import InputError
from dtolf_mpi.kernels.lanes import LANES
from dtolf_mpi.kernels.lists import UNBOUNDED
from dtolf_mpi.kernels.space import EUCLIDEAN
from dtolf_mpi.kernels.tiles import exact_squares
from dtolf_mpi.kernels.words import project_rows


class Hashes(NamedTuple):
    """The random projections of the metric lsh."""

    count: int  # type: ignore[assignment]
    width: float
    seed: int


class SignatureLayout(NamedTuple):
    """A signature's layout: each position takes `bits` bits, a power of two, lowest bits first."""

    positions: int
    bits: int

    @property
    def words(self) -> int:
        return -(-self.positions * self.bits // 64)

    @property
    def tops(self) -> int:
        """A word with the top bit of each field."""
        return int(self.pack(np.full((1, 64 // self.bits), 1 << self.bits - 1, np.uint64))[0, 0])

    def pack(self, values: Array) -> Ints:
        """Pack (row, position) unsigned values, which must each fit a field, into (row, word)."""
        per_word = 64 // self.bits
        words = np.zeros((len(values), -(-values.shape[1] // per_word)), np.uint64)
        for field in range(per_word):
            part = values[:, field::per_word]
            words[:, : part.shape[1]] |= part << np.uint64(field * self.bits)
        return words.view(np.int64)

    def unpack(self, words: Ints) -> Array:
        shifts = np.arange(0, 64, self.bits, dtype=np.uint64)
        values = words.view(np.uint64)[:, :, None] >> shifts & np.uint64(2**self.bits - 1)
        return values.reshape(len(words), -1)[:, : self.positions]

    def masks(self, bands: Sequence[Ints]) -> Ints:
        """Return (band, word) masks that have every bit of each band's positions set."""
        values = np.zeros((len(bands), self.positions), np.uint64)
        for row, positions in zip(values, bands, strict=True):
            row[positions] = 2**self.bits - 1
        return self.pack(values)


def sign(
    datasets: Sequence[Dataset], metric: str, hashes: Hashes | None
) -> tuple[list[Dataset], SignatureLayout]:
    """Collective. Return the packed signatures and their layout. `hashes` is for lsh only."""
    with datasets[0].job.monitor.phase("signatures"):
        if hashes:
            return _packed(datasets, hashes.count, _hash_codes(datasets, hashes))
        if metric == "bits":
            return _as_bits(datasets)
        return _packed(datasets, datasets[0].columns, _column_codes(datasets))


def _as_words(
    dataset: Dataset, convert: Callable[[int, Array], Ints], fields: SignatureLayout
) -> Dataset:
    return replace(dataset.converted(convert, fields.words, np.int64), is_packed=True)


def _dtypes(datasets: Sequence[Dataset]) -> dict[np.dtype[Any], str]:
    """Collective. Map each dtype in the inputs to the name of a cell that has it, for messages."""
    own: dict[str, str] = {}
    with datasets[0].job.team.collective_errors():
        for dataset in datasets:
            for row, block in dataset.numbered():
                own.setdefault(block.dtype.name, dataset.locate(row, 0))
    everyone = datasets[0].job.team.allgather(own)
    return {np.dtype(name): cell for cells in reversed(everyone) for name, cell in cells.items()}


def _as_bits(datasets: Sequence[Dataset]) -> tuple[list[Dataset], SignatureLayout]:
    dtypes = _dtypes(datasets)
    first = min(dtypes, key=lambda dtype: dtype.itemsize)
    for dtype, cell in dtypes.items():
        if dtype.kind == "f":
            raise InputError(f"{cell}: the metric bits needs packed integers, not {dtype}")
        if dtype.itemsize != first.itemsize:
            raise InputError(f"{cell}: the metric bits needs one width, not {first} and {dtype}")

    def convert(_: int, block: Array) -> Ints:
        return in_words(block, np.dtype(f"u{first.itemsize}")).view(np.int64)

    fields = SignatureLayout(8 * first.itemsize * datasets[0].columns, 1)
    return [_as_words(dataset, convert, fields) for dataset in datasets], fields


Codes = Callable[[Array], Ints]  # from rows to (row, position) integers


def _packed(
    datasets: Sequence[Dataset], positions: int, codes: Codes
) -> tuple[list[Dataset], SignatureLayout]:
    """Pack the rows' codes. To save memory they are made twice, first only for their range."""
    job, step = datasets[0].job, max(1, 2**18 // positions)

    def in_steps(block: Array) -> Iterator[Ints]:
        return map(codes, (block[row : row + step] for row in range(0, len(block), step)))

    low, high, lock = np.full(positions, 2**63 - 1), np.full(positions, -(2**63)), threading.Lock()

    def widen(dataset: Dataset, first: int) -> None:
        for part in in_steps(dataset.blocks[first]):
            least, greatest = part.min(axis=0), part.max(axis=0)
            with lock:
                np.minimum(low, least, out=low)
                np.maximum(high, greatest, out=high)

    with job.team.collective_errors():
        for dataset in datasets:
            job.run_tasks(partial(widen, dataset), dataset.blocks, BLOCK_TASK_BYTES)
    low, high = job.team.reduce(low, "MIN"), job.team.reduce(high, "MAX")
    needed = int((high - low).view(np.uint64).max()).bit_length()
    fields = SignatureLayout(positions, 1 << max(needed - 1, 0).bit_length())

    def convert(_: int, block: Array) -> Ints:
        parts = [fields.pack((part - low).view(np.uint64)) for part in in_steps(block)]
        return np.concatenate(parts)

    return [_as_words(dataset, convert, fields) for dataset in datasets], fields


def _column_codes(datasets: Sequence[Dataset]) -> Codes:
    """Return the codes for hamming: integers as they are, and otherwise the bits of the floats."""
    dtypes = _dtypes(datasets)
    common = np.result_type(*dtypes)
    if common.kind == "f" and all(dtype.kind != "f" for dtype in dtypes):
        raise InputError("hamming cannot compare uint64 with signed integers; convert one input")
    if common.kind != "f":
        return lambda block: block.astype(np.int64)
    for dataset in datasets:
        measure(dataset)
    size = 4 if common.itemsize <= 4 else 8
    return lambda block: (block.astype(f"f{size}") + 0).view(f"i{size}").astype(np.int64)


def _hash_codes(datasets: Sequence[Dataset], lsh: Hashes) -> Codes:
    """Return the codes for lsh: floor((a . p + b) / width) for each hash."""
    hashes = lsh.count
    width, random = lsh.width, np.random.default_rng(lsh.seed)
    directions = np.zeros((datasets[0].columns, -(-hashes // LANES) * LANES))
    directions[:, :hashes] = random.standard_normal((hashes, datasets[0].columns)).T
    offsets = random.uniform(0, width, hashes)

    def codes(block: Array) -> Ints:
        products = np.empty((len(block), directions.shape[1]))
        project_rows(as_floats(block), directions, products)
        with np.errstate(over="ignore"):
            cells = np.floor((products[:, :hashes] + offsets) / width)
        if not np.abs(cells).max() < 2.0**62:
            raise InputError(f"the width {width} is too small for values of this size")
        return cells.astype(np.int64)

    return codes


def choose_width(datasets: Sequence[Dataset]) -> float:
    """Collective. The median distance to the nearest other point in a sample, to two digits.

    Unrelated rows then differ in most hashes, and near-duplicates in few.
    """
    sample = np.concatenate([as_floats(dataset.sample(1024, 2**20)) for dataset in datasets])
    nearest, rows = [], np.arange(len(sample))
    for row in rows[:: len(sample) // 64 + 1]:
        squares = exact_squares(EUCLIDEAN, sample, sample, rows, np.full_like(rows, row))
        nearest.append(squares[squares > 0].min(initial=UNBOUNDED))
    typical = sorted(square for square in nearest if square < UNBOUNDED) or [1.0]
    return datasets[0].job.team.broadcast(float(f"{np.sqrt(typical[len(typical) // 2]):.2g}"))


def pair_squares(
    datasets: Sequence[Dataset],
    row_a: Ints,
    row_b: Ints,
    fetch: Callable[[Dataset, Ints], Array] = Dataset.fetch,
) -> Floats:
    """Collective. Return the Euclidean squares of pairs that all ranks pass alike and share out."""
    job, squares = datasets[0].job, [np.empty(0)]
    # Each step may read the whole input again, so steps are as long as memory allows.
    step = max(job.team.size, max(2**19, job.budget.work // 256) // datasets[0].columns)
    for start in range(0, len(row_a), step):
        own = np.array_split(np.arange(start, min(start + step, len(row_a))), job.team.size)[
            job.team.rank
        ]
        a, b = as_floats(fetch(datasets[0], row_a[own])), as_floats(fetch(datasets[-1], row_b[own]))
        squares += job.team.allgather(exact_squares(EUCLIDEAN, a, b, *[np.arange(len(own))] * 2))
    return np.concatenate(squares)

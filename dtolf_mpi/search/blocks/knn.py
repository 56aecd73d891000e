"""A rank's blocks, and the neighbours that each has found so far."""

import threading
from collections.abc import MutableMapping
from typing import Any, NamedTuple

from dtolf_mpi.arrays import Floats
from dtolf_mpi.partition.shuffle import PileRows
from dtolf_mpi.search.blocks.schedule import ReturnTrip
from dtolf_mpi.search.edges import NO_EDGES, Edges
from dtolf_mpi.search.engine import LocalIndex
from dtolf_mpi.spill.spill_dict import SpillDict, SpillRef


class OwnBlocks(NamedTuple):
    indexes: SpillDict[int, LocalIndex]  # this rank's
    sizes: dict[int, int]  # the locations in each of those
    partitions: int  # the blocks of all ranks
    pile_rows: PileRows

    def refs(self) -> list[SpillRef[LocalIndex]]:
        return [SpillRef(self.indexes, number) for number in sorted(self.sizes)]


class BlockKnn:
    """A block and the best neighbours found so far. A remote copy has the heaps, but no edges."""

    def __init__(
        self, block: SpillRef[LocalIndex], state: MutableMapping[tuple[int, str], Any], longest: int
    ) -> None:
        self.block, self.number, self.longest, self._state = block, block.key, longest, state
        self.is_query = (self.number, "heaps") in state
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockKnn, (self.block, {(self.number, "heaps"): self.heaps()}, self.longest)

    def heaps(self) -> Floats | None:
        """A copy, so that a block can be compared with several others at once."""
        with self._lock:
            return self._state[self.number, "heaps"].copy() if self.is_query else None

    def edges(self) -> Edges:
        return self._state.get((self.number, "edges"), NO_EDGES)

    def absorb(self, more: Edges) -> None:
        with self._lock:
            heaps = self._state[self.number, "heaps"]
            edges = more.merged(self.edges(), heaps, self.longest)
            self._state[self.number, "heaps"], self._state[self.number, "edges"] = heaps, edges


RETURN_TRIP = ReturnTrip(BlockKnn.edges, BlockKnn.absorb)

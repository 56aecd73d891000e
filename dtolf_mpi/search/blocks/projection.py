"""Projecting points to fewer, bounded columns for the filters, stretching by at most `gain`.

Points are centred, scaled and clipped to give z; clipping moves no two apart. Rotating z onto the
leading components gives y, and stretches no distance by more than 1 + the measured `defect`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats, block_rows
from dtolf_mpi.kernels.codes import centre_rows

_CLIP = 2.0**40  # keeps a far point's square finite in float32


class Projection(NamedTuple):
    centre: Floats
    scale: float  # a power of two
    rotation: Floats | None  # (column, component); None keeps every column
    defect: float = 0.0

    @staticmethod
    def around(sample: Floats) -> "Projection":
        centre = np.median(sample, axis=0)
        spreads = np.abs(sample - centre).max(axis=1)
        typical = np.median(spreads[spreads > 0]) if spreads.any() else 1.0
        return Projection(centre, 2.0 ** -int(np.clip(np.frexp(typical)[1], -500, 500)), None)

    def onto(self, rotation: Floats) -> "Projection":
        defect = float(np.linalg.norm(rotation.T @ rotation - np.eye(rotation.shape[1])))
        return self._replace(rotation=np.ascontiguousarray(rotation), defect=defect)

    @property
    def components(self) -> int:
        return len(self.centre) if self.rotation is None else self.rotation.shape[1]

    @property
    def gain(self) -> float:
        """The most that a distance can grow by, as a factor.

        The 1e-6 covers the rounding of the exact squares, and of the coarse ones to float32.
        """
        return self.scale * (1 + self.defect) * (1 + 1e-6)

    def centred(self, points: Array, clip: float = _CLIP) -> tuple[Floats, Floats]:
        """Each z, and each |z|^2."""
        z, norms = np.empty((len(points), len(self.centre))), np.empty(len(points))
        centre_rows(
            np.require(points, None, ("C", "A", "W")), self.centre, self.scale, clip, z, norms
        )
        return z, norms

    def parts(self, points: Array, clip: float = _CLIP) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield a batch of points at a time: its slice of `points`, each |z|^2, and each y."""
        step = block_rows(4 * len(self.centre))
        for start in range(0, len(points), step):
            z, norms = self.centred(points[start : start + step], clip)
            yield (
                slice(start, start + step),
                norms,
                z if self.rotation is None else z @ self.rotation,
            )

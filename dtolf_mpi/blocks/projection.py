"""Lower bounds on squared distances, from one float32 matrix product.

Points are centred, scaled and clipped to z, which brings none farther apart, and rotated onto the
leading m components as y, which stretches no distance by more than 1 + the rotation's measured
defect. Half of |y_a - y_b|^2 is then the product of [y_a, h_a, 1] and [-y_b, 1, h_b], with
h = |y|^2 / 2. Rounding y costs at most 2^-22 (|z_a|^2 + |z_b|^2) of that half, and the product,
summed in any order, at most (m + 3) 2^-24 times the same. Each h is lowered by more than its part
of both, and by more than underflow can cost, so no product exceeds the exact square times `gain`.
"""

from typing import NamedTuple

import numpy as np

from dtolf_mpi.arrays import Array, Floats
from dtolf_mpi.io.source import block_rows

_CLIP = 2.0**40  # keeps a far point's square finite in float32
_UNDERFLOW = 2.0**-100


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
        """The last factor covers the rounding of the exact square, and of a limit to float32."""
        return self.scale**2 / 2 * (1 + self.defect) ** 2 * (1 + 1e-6)

    def centred(self, points: Array) -> Floats:
        with np.errstate(over="ignore"):
            return np.clip(
                (points[:, : len(self.centre)] - self.centre) * self.scale, -_CLIP, _CLIP
            )

    def factors(self, points: Array) -> Array:
        """[y, h, 1] for each point."""
        components = self.components
        factors, step = (
            np.ones((len(points), components + 2), np.float32),
            block_rows(len(self.centre)),
        )
        for start in range(0, len(points), step):
            z, part = self.centred(points[start : start + step]), factors[start : start + step]
            part[:, :-2] = y = z if self.rotation is None else z @ self.rotation
            margin = (components + 16) * 2.0**-23 * np.einsum("ij,ij->i", z, z) + _UNDERFLOW
            part[:, -2] = np.einsum("ij,ij->i", y, y) / 2 - margin
        return factors


def opposite(factors: Array) -> Array:
    """[-y, 1, h], from [y, h, 1]."""
    return np.column_stack([-factors[:, :-2], factors[:, -1], factors[:, -2]])

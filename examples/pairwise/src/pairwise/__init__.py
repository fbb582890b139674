"""Squared Euclidean distances between two sets of points, on the GPU."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pairwise import _core
from pairwise._core import gpu_count

__all__ = ["gpu_count", "squared_distances"]


def squared_distances(a: ArrayLike, b: ArrayLike) -> NDArray[np.float32]:
    """For `a` of shape (m, k) and `b` of shape (n, k), the (m, n) matrix of |a[i] - b[j]|^2."""
    first, second = (np.ascontiguousarray(points, dtype=np.float32) for points in (a, b))
    out = np.zeros((len(first), len(second)), dtype=np.float32)
    _core.squared_distances(out, first, second)
    return out

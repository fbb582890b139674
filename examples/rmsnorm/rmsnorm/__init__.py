"""Root-mean-square layer normalisation, for inference."""

import torch

from rmsnorm import _C


def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    """Scale the last dimension of `x` to a root mean square of one, and then by `weight`."""
    return _C.rms_norm(x, weight, eps)

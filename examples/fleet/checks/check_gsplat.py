"""Runs the kernel with which gsplat makes covariances, and compares it with plain torch."""

import torch

# If this module were missing, gsplat would quietly compile its kernels now.
from gsplat import csrc, quat_scale_to_covar_preci

COUNT = 100


def reference(quaternions, scales):
    unit = quaternions / quaternions.norm(dim=-1, keepdim=True)
    w, axis = unit[:, None, :1], unit[:, None, 1:].expand(COUNT, 3, 3)
    basis = torch.eye(3).expand(COUNT, 3, 3)
    twice_cross = 2 * torch.linalg.cross(axis, basis)
    rotated = basis + w * twice_cross + torch.linalg.cross(axis, twice_cross)
    scaled = rotated * scales[:, :, None]  # Each row is one axis of the Gaussian.
    return scaled.transpose(1, 2) @ scaled


torch.manual_seed(0)
quaternions, scales = torch.randn(COUNT, 4), torch.rand(COUNT, 3) + 0.5
expected = reference(quaternions, scales)
covariances, precisions = quat_scale_to_covar_preci(quaternions.cuda(), scales.cuda())
torch.testing.assert_close(covariances.cpu(), expected, rtol=1e-3, atol=1e-3)
torch.testing.assert_close(precisions.cpu(), expected.inverse(), rtol=1e-3, atol=1e-3)
print(f"{csrc.__name__} agrees with torch on {torch.cuda.get_device_name()}")

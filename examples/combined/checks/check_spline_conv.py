"""Runs torch-spline-conv's kernels, and compares them with its code for the CPU."""

import torch
from torch_spline_conv import spline_conv

NODES, EDGES, SIZE = 10, 40, 5

torch.manual_seed(0)
arguments = [
    torch.randn(NODES, 3),
    torch.randint(NODES, (2, EDGES)),
    torch.rand(EDGES, 2),
    torch.randn(SIZE * SIZE, 3, 4),
    torch.tensor([SIZE, SIZE]),
    torch.tensor([1, 1], dtype=torch.uint8),
]
expected = spline_conv(*arguments)
actual = spline_conv(*(tensor.cuda() for tensor in arguments))
torch.testing.assert_close(actual.cpu(), expected, rtol=1e-4, atol=1e-4)
print(f"spline_conv agrees with the CPU on {torch.cuda.get_device_name()}")

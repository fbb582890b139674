"""Runs causal-conv1d's kernels, forward and backward, and compares them with torch's conv1d."""

import torch
from causal_conv1d import causal_conv1d_fn
from torch.nn import functional

BATCH, CHANNELS, LENGTH, WIDTH = 2, 16, 64, 4


def reference(x, weight, bias):
    padded = functional.pad(x, (WIDTH - 1, 0))
    return functional.silu(functional.conv1d(padded, weight.unsqueeze(1), bias, groups=CHANNELS))


torch.manual_seed(0)
shapes = [(BATCH, CHANNELS, LENGTH), (CHANNELS, WIDTH), (CHANNELS,)]
on_cpu = [torch.randn(shape, requires_grad=True) for shape in shapes]
on_gpu = [tensor.detach().cuda().requires_grad_() for tensor in on_cpu]

expected = reference(*on_cpu)
actual = causal_conv1d_fn(*on_gpu, activation="silu")
torch.testing.assert_close(actual.cpu(), expected, rtol=1e-3, atol=1e-3)

expected.sum().backward()
actual.backward(torch.ones_like(actual))
for ours, theirs in zip(on_gpu, on_cpu, strict=True):
    torch.testing.assert_close(ours.grad.cpu(), theirs.grad, rtol=1e-3, atol=1e-3)
print(f"causal_conv1d_fn agrees with torch on {torch.cuda.get_device_name()}")

"""Runs torchsort's kernels, forward and backward, and compares them with its code for the CPU."""

import torch
import torchsort

torch.manual_seed(0)
values, weights = torch.randn(2, 4, 16)
results = []
for device in ("cpu", "cuda"):
    inputs = values.to(device, copy=True).requires_grad_()
    ranks = torchsort.soft_rank(inputs, regularization_strength=0.5)
    ranks.backward(weights.to(device))
    results.append((ranks.cpu(), inputs.grad.cpu()))
torch.testing.assert_close(results[1], results[0], rtol=1e-3, atol=1e-3)

nearly_sorted = torchsort.soft_sort(values.cuda(), regularization_strength=0.01)
torch.testing.assert_close(nearly_sorted.cpu(), values.sort().values, rtol=1e-3, atol=1e-3)
print(f"torchsort agrees with the CPU on {torch.cuda.get_device_name()}")

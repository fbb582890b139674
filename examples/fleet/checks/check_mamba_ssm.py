"""Runs mamba-ssm's selective scan, and compares it with the recurrence in plain torch.

It calls the compiled module itself. The package's own imports need Triton, TileLang and
transformers, none of which this kernel uses.
"""

import torch  # noqa: I001 (it loads the libraries that the module needs)
import selective_scan_cuda

BATCH, CHANNELS, STATES, LENGTH = 2, 8, 4, 64


def reference(u, delta, a, b, c, d):
    state = torch.zeros(BATCH, CHANNELS, STATES)
    outputs = []
    for time in range(LENGTH):
        step, value = delta[:, :, time, None], u[:, :, time, None]
        state = torch.exp(step * a) * state + step * b[..., time] * value
        outputs.append((state * c[..., time]).sum(dim=-1))
    return torch.stack(outputs, dim=-1) + u * d[:, None]


torch.manual_seed(0)
inputs = [
    torch.randn(BATCH, CHANNELS, LENGTH),
    torch.rand(BATCH, CHANNELS, LENGTH) / 2,
    -torch.rand(CHANNELS, STATES),
    torch.randn(BATCH, 1, STATES, LENGTH),  # All channels form one group.
    torch.randn(BATCH, 1, STATES, LENGTH),
    torch.randn(CHANNELS),
]
# The last three arguments turn off the gate, the bias of delta and its softplus.
actual, *_ = selective_scan_cuda.fwd(*(tensor.cuda() for tensor in inputs), None, None, False)
torch.testing.assert_close(actual.cpu(), reference(*inputs), rtol=1e-3, atol=1e-3)
print(f"selective_scan_cuda agrees with torch on {torch.cuda.get_device_name()}")

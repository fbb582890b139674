import pytest
import torch
from rmsnorm import rms_norm

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def reference(x, weight, eps=1e-6):
    x64 = x.cpu().double()
    return (
        x64 * torch.rsqrt(x64.square().mean(-1, keepdim=True) + eps) * weight.cpu().double()
    ).to(x.dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shape", [(1,), (3, 31), (2, 5, 256), (64, 4099), (0, 8)])
def test_matches_the_reference(shape, dtype):
    torch.manual_seed(0)
    x = torch.randn(shape, dtype=dtype, device="cuda")
    weight = torch.randn(shape[-1], dtype=dtype, device="cuda")
    torch.testing.assert_close(rms_norm(x, weight).cpu(), reference(x, weight))


def test_takes_a_transposed_input():
    x, weight = torch.randn(40, 7, device="cuda").T, torch.ones(40, device="cuda")
    torch.testing.assert_close(rms_norm(x, weight).cpu(), reference(x, weight))


def test_refuses_a_weight_of_another_length():
    with pytest.raises(RuntimeError, match="as long as the last dimension"):
        rms_norm(torch.ones(2, 3, device="cuda"), torch.ones(2, device="cuda"))

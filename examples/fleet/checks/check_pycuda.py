"""Launches a kernel through pycuda, and compares it with NumPy.

The kernel is PTX, which the driver compiles, so the machine needs no nvcc.
"""

import numpy as np
from pycuda import driver

COUNT = 256
# Each thread of one block computes y[i] = a * x[i] + y[i].
PTX = b"""
.version 7.0
.target sm_75
.address_size 64

.visible .entry saxpy(.param .f32 a, .param .u64 x, .param .u64 y)
{
    .reg .u32 %index;
    .reg .u64 %offset, %from, %to;
    .reg .f32 %factor, %value, %sum;

    ld.param.f32 %factor, [a];
    ld.param.u64 %from, [x];
    ld.param.u64 %to, [y];
    mov.u32 %index, %tid.x;
    mul.wide.u32 %offset, %index, 4;
    add.u64 %from, %from, %offset;
    add.u64 %to, %to, %offset;
    ld.f32 %value, [%from];
    ld.f32 %sum, [%to];
    fma.rn.f32 %sum, %factor, %value, %sum;
    st.f32 [%to], %sum;
    ret;
}
"""

x, y = np.random.default_rng(0).standard_normal((2, COUNT), dtype=np.float32)
expected = 2.5 * x + y

driver.init()
device = driver.Device(0)
context = device.make_context()
try:
    module = driver.module_from_buffer(PTX)
    saxpy = module.get_function("saxpy")
    saxpy(np.float32(2.5), driver.In(x), driver.InOut(y), block=(COUNT, 1, 1), grid=(1, 1))
finally:
    context.pop()
np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-6)
print(f"a kernel that pycuda launched agrees with NumPy on {device.name()}")

// The part of cuda_runtime.h that needs no C++ library, of which the stand-in for MSVC has none.
#include <stdlib.h>

#include <cuda_runtime_api.h>
#include <device_launch_parameters.h>
extern "C" cudaError_t __cudaGetKernel(cudaKernel_t*, const void*);
extern "C" cudaError_t __cudaLaunchKernel(cudaKernel_t, dim3, dim3, void**, size_t, cudaStream_t);
constexpr auto& __cudaLaunchKernel_helper = __cudaLaunchKernel;

__global__ void twice(float* x) { x[threadIdx.x] *= 2; }

extern "C" int kernels_msvc() { return _MSC_VER; }

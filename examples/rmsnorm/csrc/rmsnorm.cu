#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include "rmsnorm.h"

namespace {

constexpr int kWarp = 32;
constexpr int kThreads = 256;

__device__ float warp_sum(float value) {
  for (int offset = kWarp / 2; offset > 0; offset /= 2) value += __shfl_xor_sync(0xffffffff, value, offset);
  return value;
}

// One block normalises one row. Sums are kept in float, whatever T is.
template <typename T>
__global__ void rms_norm_kernel(T* out, const T* in, const T* weight, int64_t columns, float eps) {
  __shared__ float warp_sums[kThreads / kWarp];
  in += blockIdx.x * columns;
  out += blockIdx.x * columns;

  float squares = 0;
  for (int64_t column = threadIdx.x; column < columns; column += kThreads) {
    const float value = in[column];
    squares += value * value;
  }
  squares = warp_sum(squares);
  const int lane = threadIdx.x % kWarp;
  if (lane == 0) warp_sums[threadIdx.x / kWarp] = squares;
  __syncthreads();
  const float scale = rsqrtf(warp_sum(lane < kThreads / kWarp ? warp_sums[lane] : 0) / columns + eps);

  for (int64_t column = threadIdx.x; column < columns; column += kThreads) {
    out[column] = static_cast<float>(in[column]) * scale * static_cast<float>(weight[column]);
  }
}

}  // namespace

template <typename T>
void launch_rms_norm(T* out, const T* in, const T* weight, int64_t rows, int64_t columns, float eps,
                     cudaStream_t stream) {
  rms_norm_kernel<<<rows, kThreads, 0, stream>>>(out, in, weight, columns, eps);
}

#define INSTANTIATE(T) template void launch_rms_norm(T*, const T*, const T*, int64_t, int64_t, float, cudaStream_t)
INSTANTIATE(float);
INSTANTIATE(c10::Half);
INSTANTIATE(c10::BFloat16);

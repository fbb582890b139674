#include <hip/hip_runtime.h>

#include <memory>
#include <stdexcept>

#include "count.h"

namespace {

constexpr int kBins = 256, kBlocks = 256;

void check(hipError_t status) {
  if (status != hipSuccess) throw std::runtime_error(hipGetErrorString(status));
}

auto on_device(const void* contents, size_t size) {
  void* pointer;
  check(hipMalloc(&pointer, size));
  std::unique_ptr<void, decltype(&hipFree)> array(pointer, hipFree);
  check(hipMemcpy(pointer, contents, size, hipMemcpyHostToDevice));
  return array;
}

// One thread for each bin. A block counts in shared memory, and adds its counts up once.
__global__ void count(unsigned long long* totals, const unsigned char* data, size_t size) {
  __shared__ unsigned long long counts[kBins];
  counts[threadIdx.x] = 0;
  __syncthreads();
  for (size_t i = blockIdx.x * kBins + threadIdx.x; i < size; i += kBlocks * kBins) atomicAdd(&counts[data[i]], 1ULL);
  __syncthreads();
  atomicAdd(&totals[threadIdx.x], counts[threadIdx.x]);
}

}  // namespace

Counts count_bytes(const void* data, size_t size) {
  Counts counts{};
  if (size == 0) return counts;
  const auto bytes = on_device(data, size), totals = on_device(counts.data(), sizeof counts);
  count<<<kBlocks, kBins>>>(static_cast<unsigned long long*>(totals.get()), static_cast<unsigned char*>(bytes.get()), size);
  check(hipGetLastError());
  check(hipMemcpy(counts.data(), totals.get(), sizeof counts, hipMemcpyDeviceToHost));
  return counts;
}

#include <zlib.h>

#include <cstring>

#include "adler.h"

#ifdef __HIP__
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
static bool has_driver() { return hipInit(0) == hipSuccess; }
#else
#include <cuda.h>
#define GPU(name) cuda##name
static bool has_driver() { return cuInit(0) == CUDA_SUCCESS; }
#endif

constexpr unsigned long long kModulus = 65521;

// Adler-32 is two sums: of the bytes, and of each byte times its distance from the end.
__global__ void sum(unsigned long long* sums, const unsigned char* data, size_t size) {
  const size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= size) return;
  atomicAdd(&sums[0], 1ULL * data[i]);
  atomicAdd(&sums[1], (size - i) % kModulus * data[i]);
}

std::uint32_t adler_on_host(std::string_view data) {
  return adler32_z(1, reinterpret_cast<const Bytef*>(data.data()), data.size());
}

std::optional<std::uint32_t> adler_on_gpu(std::string_view data) {
  unsigned long long* sums;
  if (!has_driver() || GPU(MallocManaged)(&sums, 2 * sizeof *sums + data.size()) != GPU(Success)) return {};
  sums[0] = 1;
  sums[1] = data.size();
  std::memcpy(sums + 2, data.data(), data.size());
  sum<<<data.size() / 256 + 1, 256>>>(sums, reinterpret_cast<unsigned char*>(sums + 2), data.size());
  std::optional<std::uint32_t> result;
  if (GPU(GetLastError)() == GPU(Success) && GPU(DeviceSynchronize)() == GPU(Success)) {
    result = sums[1] % kModulus << 16 | sums[0] % kModulus;
  }
  static_cast<void>(GPU(Free)(sums));
  return result;
}

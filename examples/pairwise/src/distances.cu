// |a - b|^2 = |a|^2 + |b|^2 - 2 a.b, so that one matrix product does nearly all of the work.
#include <cublas_v2.h>

#include <memory>
#include <stdexcept>

#include "distances.h"

namespace {

constexpr int kThreads = 256;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}

auto on_device(size_t count, const float* contents = nullptr) {
  float* pointer;
  check(cudaMalloc(&pointer, count * sizeof(float)));
  std::unique_ptr<float, decltype(&cudaFree)> array(pointer, cudaFree);
  if (contents) check(cudaMemcpy(pointer, contents, count * sizeof(float), cudaMemcpyHostToDevice));
  return array;
}

unsigned blocks_for(size_t count) { return (count + kThreads - 1) / kThreads; }

__device__ size_t thread_index() { return size_t{blockIdx.x} * kThreads + threadIdx.x; }

__global__ void squared_norms(float* norms, const float* points, size_t count, int k) {
  const size_t row = thread_index();
  if (row >= count) return;
  float sum = 0;
  for (int i = 0; i < k; i++) sum += points[row * k + i] * points[row * k + i];
  norms[row] = sum;
}

// Rounding can leave the distance of two close points just below zero.
__global__ void add_norms(float* out, const float* a_norms, const float* b_norms, size_t m, size_t n) {
  const size_t i = thread_index();
  if (i < m * n) out[i] = fmaxf(out[i] + a_norms[i / n] + b_norms[i % n], 0);
}

}  // namespace

void squared_distances(float* out, const float* a, const float* b, int m, int n, int k) {
  const size_t count = size_t(m) * n;
  const auto a_points = on_device(size_t(m) * k, a), b_points = on_device(size_t(n) * k, b);
  const auto a_norms = on_device(m), b_norms = on_device(n), result = on_device(count);

  cublasHandle_t handle;
  check(cublasCreate(&handle));
  const std::unique_ptr<cublasContext, decltype(&cublasDestroy)> owner(handle, cublasDestroy);
  const float minus_two = -2, zero = 0;
  // cuBLAS is column-major, so it is asked for the transpose: b times a transposed.
  check(cublasSgemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &minus_two, b_points.get(), k, a_points.get(), k,
                    &zero, result.get(), n));

  squared_norms<<<blocks_for(m), kThreads>>>(a_norms.get(), a_points.get(), m, k);
  squared_norms<<<blocks_for(n), kThreads>>>(b_norms.get(), b_points.get(), n, k);
  add_norms<<<blocks_for(count), kThreads>>>(result.get(), a_norms.get(), b_norms.get(), m, n);
  check(cudaGetLastError());
  check(cudaMemcpy(out, result.get(), count * sizeof(float), cudaMemcpyDeviceToHost));
}

int gpu_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

// out[r, c] = in[r, c] * weight[c] / sqrt(mean(in[r, :]^2) + eps), for contiguous device arrays.
template <typename T>
void launch_rms_norm(T* out, const T* in, const T* weight, int64_t rows, int64_t columns, float eps,
                     cudaStream_t stream);

#pragma once

// out[i, j] = |a[i] - b[j]|^2 for row-major host arrays a (m x k), b (n x k) and out (m x n).
// Throws std::runtime_error if CUDA or cuBLAS fails.
void squared_distances(float* out, const float* a, const float* b, int m, int n, int k);

int gpu_count();

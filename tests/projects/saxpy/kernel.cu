__global__ void saxpy(float a, const float* x, float* y) { y[threadIdx.x] += a * x[threadIdx.x]; }

int runtime_version() { return CUDART_VERSION; }

__global__ void twice(float* x) { x[threadIdx.x] *= 2; }

int runtime_version() {
  int version = 0;
  cudaRuntimeGetVersion(&version);
  return version;
}

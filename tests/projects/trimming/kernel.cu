#include <torch/types.h>

template <class T>
__global__ void magnitude(T* x) { *x = std::abs(*x) + abs(-1.5); }

void launch(torch::Tensor x) {
  AT_DISPATCH_FLOATING_AND_COMPLEX_TYPES_AND1(at::kHalf, x.scalar_type(), "magnitude", [&] {
    magnitude<<<1, 1>>>(x.data_ptr<scalar_t>());
  });
}

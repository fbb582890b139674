#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/extension.h>

#include "rmsnorm.h"

static torch::Tensor rms_norm(const torch::Tensor& input, const torch::Tensor& weight, double eps) {
  TORCH_CHECK(input.is_cuda() && weight.device() == input.device(), "input and weight must be on one GPU");
  TORCH_CHECK(weight.scalar_type() == input.scalar_type(), "input and weight must have one dtype");
  TORCH_CHECK(input.dim() > 0 && weight.dim() == 1 && weight.size(0) == input.size(-1),
              "weight must be as long as the last dimension of input");

  const c10::cuda::CUDAGuard guard(input.device());
  const auto in = input.contiguous(), scale = weight.contiguous();
  auto out = torch::empty_like(in);
  if (in.numel() == 0) return out;

  const auto launch = [&](auto zero) {
    using T = decltype(zero);
    launch_rms_norm(out.data_ptr<T>(), in.data_ptr<T>(), scale.data_ptr<T>(), in.numel() / in.size(-1), in.size(-1),
                    eps, c10::cuda::getCurrentCUDAStream());
  };
  switch (in.scalar_type()) {
    case torch::kFloat: launch(float{}); break;
    case torch::kHalf: launch(c10::Half{}); break;
    case torch::kBFloat16: launch(c10::BFloat16{}); break;
    default: TORCH_CHECK(false, "rms_norm takes float32, float16 or bfloat16, not ", in.scalar_type());
  }
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("rms_norm", &rms_norm); }

// Each function here would still compile if the declaration that it is about were left out.
#include <torch/extension.h>

void launch(torch::Tensor x);

namespace {

// Only its argument leads to at::sigmoid.
template <class... Any>
int sigmoid(const Any&...) { return 0; }

template <class T>
auto can_add(int) -> decltype(std::declval<T>() + 1, std::true_type());
template <class T>
std::false_type can_add(...);

torch::Tensor doubled(const torch::Tensor& x) { return x * 2; }

}  // namespace

TORCH_LIBRARY(trimming, m) { m.def("doubled", doubled); }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("launch", launch);
  m.def("overload", [](const at::Tensor& x) { return sigmoid(x); });
  m.def("indexed", [](const at::Tensor& x) { return x.index({1, 0}); });
  m.def("casters", [](at::IntArrayRef sizes, at::Device device) {
    return torch::ones(sizes, device);
  });
  m.def("operator", [] { return decltype(can_add<at::Tensor>(0))::value; });
  m.def("specialisations", [] {
    return std::numeric_limits<at::Half>::digits * std::is_default_constructible_v<std::hash<at::Device>>;
  });
  m.def("standard_header", [] { return abs(-1.5); });
  m.def("macro", [] {
#ifdef TORCH_MODULE
    return true;
#else
    return false;
#endif
  });
  m.def("inline_body", [] { return c10::IValue(std::vector<int64_t>{4, 5}).toIntVector(); });
}

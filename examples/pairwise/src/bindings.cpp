#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "distances.h"

namespace nb = nanobind;

template <typename T>
using Matrix = nb::ndarray<T, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

NB_MODULE(_core, module) {
  module.def("gpu_count", &gpu_count, "How many CUDA devices this process can use.");
  module.def(
      "squared_distances",
      [](Matrix<float> out, Matrix<const float> a, Matrix<const float> b) {
        if (a.shape(1) != b.shape(1) || out.shape(0) != a.shape(0) || out.shape(1) != b.shape(0)) {
          throw nb::value_error("the points differ in their number of dimensions");
        }
        if (a.size() == 0 || b.size() == 0) return;
        const nb::gil_scoped_release unlocked;
        squared_distances(out.data(), a.data(), b.data(), a.shape(0), b.shape(0), a.shape(1));
      },
      nb::arg("out").noconvert(), nb::arg("a"), nb::arg("b"));
}

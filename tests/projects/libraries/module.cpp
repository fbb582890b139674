#include <cublasLt.h>
#include <cudnn.h>
#include <cufile.h>
#include <nanobind/nanobind.h>
#include <nccl.h>
#include <nvml.h>

NB_MODULE(libraries, module) {
  int runtime = 0, nccl = 0;
  cudaRuntimeGetVersion(&runtime);
  ncclGetVersion(&nccl);
  module.attr("built") = nanobind::make_tuple(GENERATOR, __GNUC__, runtime / 1000);
  module.attr("versions") = nanobind::make_tuple(cublasLtGetVersion(), cudnnGetVersion(), nccl);
  module.def("open_drivers", [] { return nvmlInit() == NVML_SUCCESS && cuFileDriverOpen().err == CU_FILE_SUCCESS; });
}

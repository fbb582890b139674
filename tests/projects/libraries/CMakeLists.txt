cmake_minimum_required(VERSION 3.26)
project(libraries LANGUAGES CXX CUDA)

find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)
find_package(CUDAToolkit REQUIRED)
find_library(CUDNN cudnn REQUIRED)
find_library(NCCL nccl REQUIRED)

nanobind_add_module(libraries STABLE_ABI module.cpp kernel.cu)
target_compile_definitions(libraries PRIVATE GENERATOR="${CMAKE_GENERATOR}")
target_link_libraries(libraries PRIVATE CUDA::cudart CUDA::cublasLt CUDA::cuFile CUDA::nvml ${CUDNN} ${NCCL})
# The fault: these are the folders of CUDA 12's packages.
set_target_properties(libraries PROPERTIES
  CUDA_RUNTIME_LIBRARY Shared
  INSTALL_RPATH "$ORIGIN/nvidia/cuda_runtime/lib;$ORIGIN/nvidia/cublas/lib;$ORIGIN/nvidia/cufile/lib")
install(TARGETS libraries LIBRARY DESTINATION .)

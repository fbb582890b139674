cmake_minimum_required(VERSION 3.26)
project(pairwise LANGUAGES CXX CUDA)

find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)
find_package(CUDAToolkit REQUIRED)

nanobind_add_module(_core STABLE_ABI src/bindings.cpp src/distances.cu)
set_target_properties(_core PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Shared)
target_link_libraries(_core PRIVATE CUDA::cublas)
install(TARGETS _core LIBRARY DESTINATION pairwise)

cmake_minimum_required(VERSION 3.29)
set(GPU $ENV{GPU_LANGUAGE})
project(checksum LANGUAGES CXX ${GPU})

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(ZLIB REQUIRED)

add_library(adler SHARED src/adler.cu)
set_source_files_properties(src/adler.cu PROPERTIES LANGUAGE ${GPU})
target_link_libraries(adler PRIVATE ZLIB::ZLIB $<$<STREQUAL:${GPU},CUDA>:cuda>)

python_add_library(checksum MODULE WITH_SOABI src/module.cpp)
target_link_libraries(checksum PRIVATE adler)

enable_testing()
add_executable(test_adler src/test_adler.cpp)
target_link_libraries(test_adler PRIVATE adler)
add_test(NAME adler COMMAND test_adler)

install(TARGETS adler LIBRARY DESTINATION lib)
install(TARGETS checksum LIBRARY DESTINATION lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages)

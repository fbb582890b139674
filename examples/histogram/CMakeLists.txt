cmake_minimum_required(VERSION 3.26)
project(histogram LANGUAGES CXX HIP)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

python_add_library(histogram MODULE WITH_SOABI src/module.cpp src/count.hip)
install(TARGETS histogram LIBRARY DESTINATION .)

#include <Python.h>
#include <c10/core/Device.h>

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "old_abi"};

// This constructor takes a std::string, so its symbol shows the ABI.
PyMODINIT_FUNC PyInit_old_abi() { return c10::Device(std::string("cpu")).is_cpu() ? PyModule_Create(&definition) : nullptr; }

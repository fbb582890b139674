#include <Python.h>

int runtime_version();

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "saxpy"};

PyMODINIT_FUNC PyInit_saxpy() {
  PyObject* module = PyModule_Create(&definition);
  if (module) PyModule_AddIntConstant(module, "runtime_version", runtime_version());
  return module;
}

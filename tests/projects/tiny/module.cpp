#include <Python.h>

#include <sstream>

__attribute__((weak)) int runtime_version() { return 0; }

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tiny"};

PyMODINIT_FUNC PyInit_tiny() {
  std::ostringstream text;  // needs more of libstdc++ than manylinux_2_28 has
  text << "runtime " << runtime_version();
  PyObject* module = PyModule_Create(&definition);
  if (module) PyModule_AddStringConstant(module, "about", text.str().c_str());
  return module;
}

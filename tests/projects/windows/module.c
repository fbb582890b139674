#include <Python.h>

int kernels_msvc(void);
__declspec(dllimport) int helper(void);
__declspec(dllimport) int cudaRuntimeGetVersion(int*);

// What the C runtime would supply, of which the stand-in for MSVC has none.
int _fltused;
int atexit(void (*function)(void)) { return 0; }

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native"};

PyMODINIT_FUNC PyInit__native(void) {
  PyObject* module = PyModule_Create(&definition);
  void* runtime = cudaRuntimeGetVersion;
  PyModule_AddObject(module, "about", Py_BuildValue("iiii", _MSC_VER, kernels_msvc(), helper(), runtime != 0));
  return module;
}

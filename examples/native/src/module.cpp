#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "adler.h"

template <auto checksum>
static PyObject* call(PyObject*, PyObject* arguments) {
  const char* data;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(arguments, "y#", &data, &size)) return nullptr;
  const std::optional<std::uint32_t> result = checksum({data, static_cast<size_t>(size)});
  return result ? PyLong_FromUnsignedLong(*result) : PyErr_Format(PyExc_RuntimeError, "no GPU can be used");
}

static PyMethodDef functions[] = {
    {"on_host", call<adler_on_host>, METH_VARARGS, "The Adler-32 checksum of some bytes."},
    {"on_gpu", call<adler_on_gpu>, METH_VARARGS, "The same, on the GPU."},
    {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "checksum", nullptr, -1, functions};

PyMODINIT_FUNC PyInit_checksum() { return PyModule_Create(&definition); }

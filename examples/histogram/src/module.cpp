#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdexcept>

#include "count.h"

static PyObject* count(PyObject*, PyObject* arguments) {
  const char* data;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(arguments, "y#", &data, &size)) return nullptr;
  try {
    const Counts counts = count_bytes(data, size);
    PyObject* list = PyList_New(counts.size());
    for (size_t i = 0; list && i < counts.size(); i++) PyList_SET_ITEM(list, i, PyLong_FromUnsignedLongLong(counts[i]));
    return list;
  } catch (const std::runtime_error& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

static PyMethodDef functions[] = {{"count", count, METH_VARARGS, "How often each of the 256 bytes occurs."}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "histogram", nullptr, -1, functions};

PyMODINIT_FUNC PyInit_histogram() { return PyModule_Create(&definition); }

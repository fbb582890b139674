/* Stands in for torch/extension.h in a file that does not use Python: all of it but the bindings. */
#pragma once
#include <torch/all.h>

#include <Python.h>

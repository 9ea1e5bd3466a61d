/* Intercept the calls of a built-in function. This runs in the program, with the GIL. */
#pragma once
#include "common/python_api.h"

/* `_core.intercept`, which _core.pyi documents. */
PyObject *builtins_intercept(PyObject *module, PyObject *arguments);

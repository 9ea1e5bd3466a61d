/* The functions with which stanch's own process reads another process, or a core file. _core.pyi documents them. */
#pragma once

#include "probe/python_api.h"

PyObject *outside_needs(PyObject *module, PyObject *unused);
PyObject *outside_read(PyObject *module, PyObject *arguments);

/* What the capture needs to know about the interpreter, found while it is safe to call Python. */
#pragma once

#include "common/compat.h"

typedef struct {
    PyInterpreterState *interpreter;
    Collector *collector;
    PyObject *modules;
    PyObject *read_torch_counters; /* a Python function, or NULL once a call of it has failed */
    traverseproc class_traverse; /* the tp_traverse of every class written in Python */
    bool layout_matches;         /* PyInterpreterState is laid out as in our headers */
    bool collects_incrementally;
} CPythonState;

extern CPythonState cpython;

/* Fill in `cpython`. Needs the GIL. Returns false with an exception set. */
bool interpreter_init(void);

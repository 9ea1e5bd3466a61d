/* What the capture needs to know about the interpreter, found while it is safe to call Python. */
#pragma once

#include "common/compat.h"

typedef struct {
    PyInterpreterState *interpreter;
    Collector *collector;
    PyObject *modules;
    PyObject *read_torch_counters; /* NULL once it has failed */
    traverseproc class_traverse; /* shared by every class written in Python */
    bool layout_matches;         /* PyInterpreterState is laid out as in our headers */
    bool collects_incrementally;
} Host;

extern Host host;

/* Needs the GIL. Returns false with an exception set. */
bool host_init(void);

/* List an object's edges with their names, from its memory alone. Capture process only. */
#pragma once

#include "summary/paths.h"

/* Charge `object` to `node` and reach everything that it refers to. */
void read_object(NodeId node, PyObject *object);

/* Reach, without names, whatever `object` refers to that the walk has not yet met. */
void read_remaining(NodeId node, PyObject *object);

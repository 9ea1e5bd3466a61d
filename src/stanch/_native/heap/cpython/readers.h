/* Follow an object's edges, with their names, by reading its memory. The only slot that is called is
 * tp_traverse. */
#pragma once

#include "summary/paths.h"

/* Charge `object` to `node` and reach everything that it refers to. */
void read_object(NodeId node, PyObject *object);

/* Reach, without names, whatever `object` refers to that the walk has not yet met. */
void read_remaining(NodeId node, PyObject *object);

/* How much memory an object takes, without asking it. Capture process only.
 *
 * Buffers that grow by over-allocating count as the part in use: the rest is mostly not resident,
 * and counting it would turn steady growth into a staircase.
 */
#pragma once

#include "summary/paths.h"

/* The object's own block, with its collector header. */
size_t object_size(PyObject *object, TypeInfo info);

/* Charge that block to `node`, and the buffers that only this object owns. */
void charge_object(NodeId node, PyObject *object, TypeInfo info);

void charge_values(NodeId node, PyDictValues *values, PyDictKeysObject *keys);

/* The most entries that a deque or an lru_cache will keep, or 0. */
size_t declared_cap(PyObject *object, TypeInfo info);

/* Measure the memory that an object takes, without calling its __sizeof__.
 *
 * For a buffer that over-allocates, only the part in use counts. The rest is mostly not resident, and counting
 * it would turn steady growth into a staircase. */
#pragma once

#include "summary/paths.h"

/* Return the size of the object's own block, including the collector's header. */
size_t object_size(PyObject *object, TypeInfo info);

/* Charge the object's own block to `node`, and also the buffers that only this object owns. */
void charge_object(NodeId node, PyObject *object, TypeInfo info);

void charge_values(NodeId node, PyDictValues *values, PyDictKeysObject *keys);

/* Return the most entries that a deque or an lru_cache will keep, or 0 if the object declares no limit. */
size_t declared_cap(PyObject *object, TypeInfo info);

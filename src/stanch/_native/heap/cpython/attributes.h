/* An object's attributes, wherever it keeps them. Capture process only.
 *
 * An attribute's name may be data, as after setattr(results, user_id, ...), so it labels an edge only
 * if some code uses it.
 */
#pragma once

#include "summary/paths.h"

void reach_attribute(NodeId node, PyObject *key, PyObject *value);
void read_attribute_dict(NodeId node, PyObject *dict);
void read_attributes(NodeId node, PyObject *object);

/* The __slots__ of classes written in Python, or the members of C types, from one type up to another. */
void read_members(NodeId node, PyObject *object, PyTypeObject *from, PyTypeObject *until);

/* NULL unless the member is a reference. */
PyObject *member_value(PyObject *object, const PyMemberDef *member);

/* The edge for a global. The code that defined one is freed after the import, so it is enough that
 * its key reads as a name. */
Edge global_edge(PyObject *key);

/* Note that one of the node's objects limits its entries. Zero means that it does not. */
void add_cap(NodeId node, size_t cap);

/* Follow the edges to an object's attributes, wherever it keeps them.
 *
 * An attribute's name may be data, as after setattr(results, user_id, ...), so the name labels an edge only if
 * some code in the program uses it. */
#pragma once

#include "summary/paths.h"

void reach_attribute(NodeId node, PyObject *key, PyObject *value);
void read_attribute_dict(NodeId node, PyObject *dict);
void read_attributes(NodeId node, PyObject *object);

/* Reach the __slots__ or C members that `from` and its bases declare, stopping before the base `until`. */
void read_members(NodeId node, PyObject *object, PyTypeObject *from, PyTypeObject *until);

/* Return the object that a member refers to, or NULL if it is empty or is not a reference. */
PyObject *member_value(PyObject *object, const PyMemberDef *member);

/* Return the edge for a global variable. A module's top-level code is freed after the import, so a global's name
 * may appear in no live code. Any interned identifier is therefore accepted as a name too. */
Edge global_edge(PyObject *key);

/* Record that one of the node's objects holds at most `cap` entries. A `cap` of 0 means no limit. */
void add_cap(NodeId node, size_t cap);

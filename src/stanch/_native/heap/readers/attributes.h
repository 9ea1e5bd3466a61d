/* Follow the edges to an object's attributes, wherever it keeps them.
 *
 * An attribute's name may be data, as after setattr(results, user_id, ...), so the name labels an edge only if
 * some code in the program uses it. */
#pragma once

#include "heap/walk/walk.h"

void reach_attribute(Walk *walk, Owner owner, Address key, Address value);
void read_attribute_dict(Walk *walk, Owner owner, Address dict);
void read_attributes(Walk *walk, Owner owner, Address object, const TypeInfo *info);

/* Reach the __slots__ or C members that `from` and its bases declare, stopping before the base `until`. */
void read_members(Walk *walk, Owner owner, Address object, Address from, Address until);

Edge member_edge(const Target *target, Address member);

/* Return the edge for a global variable. A module's top-level code is freed after the import, so a global's name
 * may appear in no live code. Any interned identifier is therefore accepted as a name too. */
Edge global_edge(const Walk *walk, Address key);

/* Record that one of the node's objects holds at most `cap` entries. A `cap` of 0 means no limit. */
void add_cap(Node *node, size_t cap);

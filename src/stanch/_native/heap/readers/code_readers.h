/* Follow the edges of functions, classes and code objects. */
#pragma once

#include "heap/walk/walk.h"

void read_function(Walk *walk, Owner owner, Address function);
void read_class(Walk *walk, Owner owner, Address class);
void read_code(Walk *walk, Owner owner, Address code);

/* Return the edge for the variable of `code` with this index, or one without a name if there is no such variable. */
Edge variable_edge(const Target *target, EdgeKind kind, Address code, size_t index);

/* Whether a function has no attribute, closure or default value through which it could keep a growing object. */
bool is_bare_function(Walk *walk, Address function);

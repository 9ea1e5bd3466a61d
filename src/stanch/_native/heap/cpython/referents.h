/* List the objects that an object refers to, as its type's tp_traverse does.
 *
 * Inside the program this calls that slot. From outside no code of the target can be run, so it reads the built-in
 * containers, and searches every other struct for pointers to objects. That misses what an extension keeps behind a
 * pointer of its own, which heap/native/ownership.h finds later. */
#pragma once

#include "heap/cpython/known_objects.h"
#include "heap/runtime/guard.h"

/* Visit what the part of `object` that is written in C refers to. `visit` may be passed 0. */
void visit_c_referents(KnownObjects *known, Address object, const TypeInfo *info, Visitor visit, void *argument);

/* Visit that, and also the object's attributes and class. */
void visit_referents(KnownObjects *known, Address object, const TypeInfo *info, Visitor visit, void *argument);

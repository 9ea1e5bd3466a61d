/* Go through the garbage collector's lists of objects, also while a running process changes them. */
#pragma once

#include "heap/cpython/known_objects.h"
#include "target/collector.h"

/* Call `visit` for each object of a generation that comes after the object `after`, or for all if that is 0. From
 * outside, an object may be visited twice, and some may be missed. */
void each_tracked(
    Types *types, unsigned generation, Address after, void (*visit)(void *argument, Address object), void *argument);

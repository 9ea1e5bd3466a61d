/* Follow an object's edges, with their names, by reading its memory. */
#pragma once

#include "heap/walk/walk.h"

/* Charge `object` to `owner` and reach everything that it refers to. */
void read_object(Walk *walk, Owner owner, Address object);

/* Reach, without names, whatever `object` refers to that the walk has not yet met. */
void read_remaining(Walk *walk, Owner owner, Address object);

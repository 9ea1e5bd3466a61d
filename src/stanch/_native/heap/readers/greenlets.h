/* The frames of greenlets that are switched out. No thread lists them, and a greenlet hides them from the collector. */
#pragma once

#include "heap/walk/walk.h"

bool is_parked(Walk *walk, Address greenlet);

/* If the greenlet is parked, queue its frames as those of a thread would be, and return true. `node` is the greenlet's. */
bool read_parked_frames(Walk *walk, NodeId node, Address greenlet);

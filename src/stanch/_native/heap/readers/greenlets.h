/* The frames of greenlets that are switched out. No thread lists them, and a greenlet hides them from the collector. */
#pragma once

#include "heap/walk/walk.h"

bool is_parked(Walk *walk, Address greenlet);

/* If the greenlet is parked, queue its frames as those of a thread would be. `node` is the greenlet's. */
void read_parked_frames(Walk *walk, NodeId node, Address greenlet);

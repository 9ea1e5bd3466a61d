/* Views that show only a small part of the buffer which they keep alive. */
#pragma once

#include "heap/walk/walk.h"

/* Each tallies the view at `node` if it is that small. */
void note_array_view(Walk *walk, NodeId node, Address array);
void note_memory_view(Walk *walk, NodeId node, Address view);

/* Account for the objects that no root reaches.
 *
 * An object with more references than other objects account for is held from C. The rest of the collector's
 * objects are garbage. */
#pragma once

#include "heap/walk/walk.h"
#include "target/collector.h"

typedef struct {
    Walk *walk;
    unsigned generation; /* the one that is being listed */
    size_t room;         /* for more objects in `cached` */
    Buffer cached[GENERATIONS], objects;
    bool is_wholly_cached[GENERATIONS];
    Bitmap listed;
    Map incoming_references;
    NodeId root, garbage_nodes[GENERATIONS];
    bool wants_good_names;
} Unreached;

/* Call this before the walk. It adds the collector's objects to the walk's `tracked`, and gives functions' code to
 * names_note(). */
void unreached_survey(Unreached *unreached);

/* Call this after the walk from the roots. It adds the objects that the walk missed to the tree of paths. */
void unreached_walk(Unreached *unreached);

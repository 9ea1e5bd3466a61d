/* Account for the memory that no root reaches.
 *
 * An object with more references than other objects account for is held from C. The rest of the collector's
 * objects are garbage. Strings and buffers that the collector does not track are known only from their samples,
 * so their figures are estimates. */
#pragma once

#include "sampling/live_samples.h"

/* Call this before the walk. It adds the collector's objects to `tracked`, and gives functions' code to
 * names_note(). */
void unreached_survey(void);

/* Whether a sampled block holds a dead object that is waiting on a free list to be reused. */
bool is_on_free_list(const Sample *sample);

/* Call this after the walk from the roots. It adds everything that the walk missed to the tree of paths. */
void unreached_walk(void);

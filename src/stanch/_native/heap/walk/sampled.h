/* Add what only the probe's samplers know of. Strings and buffers that no object leads to are known only from their
 * samples, so their figures are estimates. */
#pragma once

#include "heap/walk/walk.h"

/* Call this last, and only inside the program. It also lists the mappings, threads, descriptors and spawns. */
void sampled_account_for_rest(Walk *walk);

/* Account for what no root reaches. Capture process only.
 *
 * An object with more references than other objects explain is held from C. The rest of the
 * collector's objects are garbage. Strings and buffers that the collector does not track are known
 * only from their samples, so their figures are estimates.
 */
#pragma once

#include "sampling/live_samples.h"

/* Before the walk: mark the collector's objects as tracked, and note their functions' code. */
void leftovers_survey(void);

/* Whether a sampled block holds an object that has died, and waits to be reused. */
bool is_on_free_list(const Sample *sample);

void leftovers_walk(void);

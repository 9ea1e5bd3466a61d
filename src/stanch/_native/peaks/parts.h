/* Add up the live samples and mappings for a peak's record: by stack, and by the thread or task that made them. */
#pragma once

#include "peaks/rows.h"

/* Add a row for each of the largest stacks, and one for each strand that has a notable share of the rise and
 * the work in flight together.
 *
 * Memory is part of the rise if it was allocated since `rise_ns`. It may belong to work in flight if it was
 * allocated since `units_ns`. Needs live_samples_lock(). */
void parts_add_rows(Rows *rows, uint64_t rise_ns, uint64_t units_ns);

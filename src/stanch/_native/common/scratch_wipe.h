/* Clean up after a capture in place, which works in the program's own memory (see heap/clone.h).
 *
 * Such a capture leaves its variables and its pages behind in the program, and the next capture expects
 * neither. A capture that works on a copy of the program leaves nothing.
 */
#pragma once

#include "common/pages.h"

/* Marks a static variable that each capture expects to find zeroed. All of a capture's own state needs the mark. */
#define SCRATCH __attribute__((section("stanch_scratch")))

/* The pages that the capture has mapped. The limit is enough for the bitmaps of a heap of 100 GiB. */
#define SCRATCH_MAPPING_LIMIT 1024
extern volatile Pages scratch_mappings[SCRATCH_MAPPING_LIMIT];

/* Unmap those pages and zero every SCRATCH variable. The program calls this after a capture in place has ended. */
void scratch_wipe(void);

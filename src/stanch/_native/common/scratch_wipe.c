#include "common/scratch_wipe.h"

/* The linker defines these two symbols at the ends of the section that holds the SCRATCH variables. */
extern char __start_stanch_scratch[] __attribute__((visibility("hidden")));
extern char __stop_stanch_scratch[] __attribute__((visibility("hidden")));

SCRATCH volatile Pages scratch_mappings[SCRATCH_MAPPING_LIMIT];

SEARCHES_MEMORY void scratch_wipe(void)
{
    for (size_t i = 0; i < SCRATCH_MAPPING_LIMIT; i++)
        pages_free(scratch_mappings[i].start, scratch_mappings[i].size);
    for (volatile char *byte = __start_stanch_scratch; byte != __stop_stanch_scratch; byte++)
        *byte = 0;
}

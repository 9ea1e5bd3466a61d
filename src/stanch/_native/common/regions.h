/* The memory mappings of the calling process, read without allocating. */
#pragma once

#include "common/compat.h"

typedef struct {
    uintptr_t start, end;
    bool is_executable, is_private_data; /* private data is writable and backed by no file */
    const char *path;                    /* valid only until `visit` returns */
} Region;

/* Call `visit` for each mapping, in order of address, or for none if /proc cannot be read. Uses a static buffer,
 * so callers in the program must hold live_samples_lock(). */
void regions_each(void (*visit)(const Region *region));

/* Return how many bytes of a range are in memory. A range over 64 GiB is taken for a reservation, and gives 0. */
size_t resident_bytes_in(uintptr_t start, uintptr_t end);

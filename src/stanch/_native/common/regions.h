/* The memory mappings of the calling process, read without allocating. */
#pragma once

#include "common/base.h"

typedef struct {
    uintptr_t start, end;
    bool is_executable, is_private_data; /* private data is writable and backed by no file */
    const char *path;                    /* valid only until `visit` returns */
} Region;

typedef void (*VisitRegion)(const Region *region, void *argument);

/* Call `visit` for each mapping, in order of address, or for none if /proc cannot be read. Uses a static buffer,
 * so callers in the program must hold live_samples_lock(). */
void regions_each(VisitRegion visit, void *argument);

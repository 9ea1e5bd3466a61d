/* This process's mappings, read with bare system calls. Needs the lock, or the capture process. */
#pragma once

#include "common/compat.h"

typedef struct {
    uintptr_t start, end;
    bool is_executable, is_private_data; /* writable, private, and backed by no file */
    const char *path;                    /* valid during the visit */
} Region;

/* In order of address. */
void regions_each(void (*visit)(const Region *region));

/* How much of a range is in memory. Vast reservations are taken to be empty. */
size_t resident_in(uintptr_t start, uintptr_t end);

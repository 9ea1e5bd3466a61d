/* Measure the memory in this process's tmpfs files, by the stack that made them.
 *
 * Two kinds of file count: those that sampling/tmpfs_files.h lists and that still exist, and those without a
 * name, such as a memfd, that a descriptor of the process keeps alive. */
#pragma once

#include "heap/tables.h"
#include "sampling/stacks.h"

typedef struct {
    StackId stack;
    const char *mount_point; /* empty for files without a name */
    uint64_t files, bytes;
    uint64_t free_bytes; /* the room left in the mount, or UINT64_MAX if it has no limit that is known */
} TmpfsUsage;

extern Buffer tmpfs_usage;

/* Call this before the capture gives up the program's descriptors. */
void tmpfs_usage_add_nameless(void);

void tmpfs_usage_add_named(void);

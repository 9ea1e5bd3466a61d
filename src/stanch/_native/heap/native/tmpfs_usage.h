/* Measure the memory in this process's tmpfs files, by the stack that made them.
 *
 * Two kinds of file count: those that sampling/tmpfs_files.h lists and that still exist, and those without a
 * name, such as a memfd, that a descriptor of the process keeps alive. */
#pragma once

#include "summary/summary.h"

/* Call this before the capture gives up the program's descriptors. */
void tmpfs_usage_add_nameless(Tmpfs *tmpfs);

void tmpfs_usage_add_named(Tmpfs *tmpfs);

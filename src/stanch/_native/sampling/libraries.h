/* Which shared library a call came from.
 *
 * dladdr() and the unwinder take locks that a caller of malloc may hold, so this reads the
 * kernel's list of mappings instead.
 */
#pragma once

#include "sampling/live_samples.h"

bool libraries_init(void);

/* A location for sampling/stacks.h, or 0. Looks past libc and the C++ runtime to whoever called them.
 * Needs the lock. */
uint32_t libraries_find(Caller caller);

/* Knows a library that was loaded a moment ago, as libraries_find() does after it. Needs the lock. */
bool libraries_is_sqlite(Caller caller);

/* Find which shared library a call came from. The caller must hold live_samples_lock().
 *
 * dladdr() and the unwinder take locks that a caller of malloc may already hold, so this reads the kernel's list
 * of mappings instead. */
#pragma once

#include "sampling/live_samples.h"

bool libraries_init(void);

/* Return the calling library as a location of sampling/stacks.h, or 0 if it is unknown. If the caller is libc,
 * the C++ runtime or stanch, this looks for the library that called them. */
uint32_t libraries_find(Caller caller);

/* Whether the caller is known, and is neither libc nor the dynamic loader, so that it holds none of their locks.
 * An unknown caller makes this reread the mappings, which libraries_find() also uses. */
bool libraries_is_outside_libc(Caller caller);

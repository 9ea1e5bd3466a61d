/* Find which shared library a call came from. The caller must hold live_samples_lock().
 *
 * dladdr() and libgcc's unwinder take locks that a caller of malloc may already hold, so this reads the kernel's list
 * of mappings instead. */
#pragma once

#include "sampling/live_samples.h"

typedef struct {
    uint32_t location; /* a location of sampling/stacks.h, or 0 if the library is unknown */
    bool is_runtime;   /* it is libc, the C++ runtime or stanch */
} Library;

bool libraries_init(void);

/* Return the library that has the code at `address` now, which the dynamic linker calls `name`. Another library
 * may have been there when the mappings were last read, so this reads them again unless the names agree. */
Library libraries_identify(const void *address, const char *name);

/* Return the calling library as a location of sampling/stacks.h, or 0 if it is unknown. If the caller is libc,
 * the C++ runtime or stanch, this looks for the library that called them. */
uint32_t libraries_find(Caller caller);

/* Whether the caller is known, and is neither libc nor the dynamic loader, so that it holds none of their locks.
 * An unknown caller makes this reread the mappings, which libraries_find() also uses. */
bool libraries_is_outside_libc(Caller caller);

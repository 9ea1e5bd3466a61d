/* Find the native functions that led to a call of malloc or mmap. The caller must hold live_samples_lock().
 *
 * libgcc's unwinder takes locks and can abort, so this is a small one that stops at whatever it does not
 * understand. It works on x86-64 with glibc 2.35 or later, whose _dl_find_object() takes no lock. It calls no
 * malloc and is safe in a signal handler. It makes system calls only to test a page of the stack, to grow the
 * tables of sampling/stacks.h, and to find the path of a library when it is first seen. */
#pragma once

#include "sampling/live_samples.h"

/* Call this once, where it is safe to enter the dynamic linker. If it cannot work here, no frames are found. */
void unwind_init(void);

/* Fill in the frames from `caller` outwards, up to the interpreter's, leaving out those of libc and the C++
 * runtime. `calls->library` is the library of the first, or 0 if there is none. `caller` must be a call that is
 * under way on this thread. */
void unwind_calls(Caller caller, NativeCalls *calls);

size_t unwind_resident_bytes(void);

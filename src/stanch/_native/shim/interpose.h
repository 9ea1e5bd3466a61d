/* Shared by the shim's own files. */
#pragma once

/* With these macros set, libc's headers would rename or redefine the functions that the shim defines. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE
#undef _TIME_BITS
#define _GNU_SOURCE 1

#include "shim.h"

#include <dlfcn.h>
#include <errno.h>

#define EXPORT __attribute__((visibility("default")))
#define CALLER ((Caller){__builtin_return_address(0), __builtin_dwarf_cfa()})

extern Shim shim;

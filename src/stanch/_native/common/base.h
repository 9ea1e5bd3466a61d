/* What every file of the core needs. Only common/python_api.h includes Python's headers. */
#pragma once

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define UNUSED __attribute__((unused))

#define MIN(one, other) ((one) < (other) ? (one) : (other))
#define MAX(one, other) ((one) > (other) ? (one) : (other))
#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* Turns AddressSanitizer off for a function that deliberately touches memory outside any object of its own. */
#define SEARCHES_MEMORY __attribute__((no_sanitize_address))

/* A place in the memory of the Python that is being read, which may be another process's. 0 is NULL. */
typedef uintptr_t Address;

#define POINTER_WIDTH 48
#define WORD_BYTES 8

/* Whether a word could be a pointer. The kernel maps nothing in the lowest pages. */
static inline bool may_be_pointer(Address word)
{
    return word >= 0x10000 && !(word >> POINTER_WIDTH);
}

/* The room for a name or a path, with its NUL. Longer ones are cut. */
#define TEXT_LIMIT 1024

/* Call stacks, stored once each in tables of bounded size.
 *
 * Names are copied when a stack is first seen, so no code object is kept alive. Every function
 * here may run inside the allocator: none allocates or calls Python. The caller holds the
 * lock of sampling/live_samples.h, or is the capture process.
 */
#pragma once

#include "common/compat.h"

#define STACK_DEPTH 64
#define STACK_LIMIT (1u << 16)
#define LOCATION_LIMIT (1u << 18)

typedef uint32_t StackId; /* 0: no Python frame, or the tables are full */

typedef struct {
    uint32_t file, function; /* for stacks_text() */
    int32_t line;
    bool is_user;
} Location;

typedef struct {
    uint64_t hash;
    uint32_t references, next, depth;
    uint32_t locations[STACK_DEPTH]; /* innermost first */
} Stack;

bool stacks_init(void);

/* A new reference to the stack that ends in `frame`. Of a stack deeper than STACK_DEPTH it keeps
 * the innermost frames and then only the user's. `library`, unless 0, goes innermost of all. */
StackId stacks_from_thread(Frame *frame, uint32_t library);

/* A new reference to the Python frames of `origin`, under `library`. */
StackId stacks_from_origin(StackId origin, uint32_t library);

/* A location that stands for a shared library. It has no function, and its line is 0. */
uint32_t stacks_library(const char *path);

/* A new reference to the stack of `count` frames, innermost first. */
StackId stacks_from_frames(Frame *const *frames, size_t count);

/* Only the line of this link. */
StackId stacks_from_traceback(const PyTracebackObject *link);

StackId stacks_retain(StackId id);
void stacks_release(StackId id);

/* A capture in place releases none of its stacks. So between these two calls no reference is counted,
 * and the second one frees the stacks that have none. */
void stacks_lend(void);
void stacks_take_back(void);

/* These pointers are good until the next stack or location is made. */
const Stack *stacks_get(StackId id);
const Location *stacks_location(uint32_t id);
const char *stacks_text(uint32_t id);

/* Stacks and frames that were dropped because a table was full. */
uint64_t stacks_lost(void);
size_t stacks_resident_bytes(void);

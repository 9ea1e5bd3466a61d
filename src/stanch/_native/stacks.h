/* Call stacks, stored once each in tables of fixed size.
 *
 * Names are copied when a stack is first seen, so no code object is kept alive. Every function
 * here may run inside the allocator: none allocates or calls Python. The caller holds the
 * sampler's lock, or is the capture process.
 */
#pragma once

#include "compat.h"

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
 * the innermost frames and then only the user's. */
StackId stacks_from_thread(Frame *frame);

/* A new reference to the stack of `count` frames, innermost first. */
StackId stacks_from_frames(Frame *const *frames, size_t count);

void stacks_release(StackId id);

const Stack *stacks_get(StackId id);
const Location *stacks_location(uint32_t id);
const char *stacks_text(uint32_t id);

/* Stacks and frames that were dropped because a table was full. */
uint64_t stacks_lost(void);
size_t stacks_resident_bytes(void);

/* Call stacks, stored once each in tables of bounded size.
 *
 * Names are copied when a stack is first seen, so no code object is kept alive. These functions may run inside
 * the allocator, so none calls malloc or runs Python code. Callers must hold live_samples_lock(). The capture process
 * starts with that lock held, and adds the stacks of threads, tasks and tracebacks to the same tables. */
#pragma once

#include "target/target.h"

#define STACK_DEPTH 64
#define NATIVE_DEPTH 12
#define STACK_LIMIT (1u << 16)
#define LOCATION_LIMIT (1u << 18)

typedef uint32_t StackId; /* 0: no Python frame, or the tables are full */

typedef struct {
    uint32_t file, function; /* ids for stacks_text() */
    int32_t line;
    bool is_user;
} Location;

typedef struct {
    uint64_t hash;
    uint32_t references, next, depth;
    uint32_t locations[STACK_DEPTH + NATIVE_DEPTH]; /* innermost first */
} Stack;

/* The locations that come before the Python frames in the stack of a native call. */
typedef struct {
    uint32_t library; /* from stacks_library(), or 0 if it is unknown */
    uint32_t depth;
    uint32_t frames[NATIVE_DEPTH]; /* from stacks_native_frame(), innermost first */
} NativeCalls;

bool stacks_init(void);

/* Return a new reference to the stack whose innermost frame is `frame`. Beyond FRAMES_ALWAYS_KEPT it keeps only
 * frames of the user's code, up to STACK_DEPTH. `calls` may be NULL. Its frames take no room from Python's,
 * and are left out once the table of stacks is half full. */
StackId stacks_from_thread(const Target *target, Address frame, const NativeCalls *calls);

/* Return a new reference to a stack of `calls` followed by the Python frames of `origin`. */
StackId stacks_from_origin(StackId origin, const NativeCalls *calls);

/* Return a location that stands for a shared library. It has no function, and its line is 0. */
uint32_t stacks_library(const char *path);

/* Return a location for a return address, `offset` bytes into the address space of `library`. Its line is 0, and
 * its function is a text of the offset and of `code`, the eight bytes before that address. Returns 0 if the
 * library is unknown, or native frames have used up their share of the table. */
uint32_t stacks_native_frame(uint32_t library, Address offset, uint64_t code);

/* Whether `frame`, which must be complete, is one of importlib's. */
bool stacks_is_import(const Target *target, Address frame);

/* Return a new reference to the stack of `count` frames, which are given innermost first. */
StackId stacks_from_frames(const Target *target, const Address *frames, size_t count);

/* Return a new reference to a stack of one location: the line of this instruction. */
StackId stacks_from_instruction(const Target *target, Address code, int instruction);

StackId stacks_retain(StackId id);
void stacks_release(StackId id);

/* A capture that works in the program's own memory never releases the stacks that it makes. So new references
 * are not counted between these two calls, and the second call frees every stack that has none. */
void stacks_begin_in_place(void);
void stacks_end_in_place(void);

/* The returned pointers are valid until the next stack or location is added, which may move the tables. */
const Stack *stacks_get(StackId id);
const Location *stacks_location(uint32_t id);
const char *stacks_text(uint32_t id);

/* Return how many stacks and frames were dropped because a table was full. */
uint64_t stacks_lost(void);
size_t stacks_resident_bytes(void);

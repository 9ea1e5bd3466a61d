/* Read the target's frames. A frame here is CPython's _PyInterpreterFrame, which is not an object. */
#pragma once

#include "target/objects.h"

/* A frame with a higher owner is the interpreter's own, and runs no Python code. */
enum { OWNED_BY_THREAD, OWNED_BY_GENERATOR, OWNED_BY_FRAME_OBJECT };

#define INSTRUCTION_BYTES 2

/* Return the object that a word of a frame refers to, or 0. From 3.14 on, bit 0 marks a borrowed reference, and
 * bit 1 a bare integer. */
static inline Address frame_referent(const Target *target, Address word)
{
    return !is_at_least(target, 14) ? word : word & 2 ? 0 : word & ~(Address)1;
}

static inline Address frame_code(const Target *target, Address frame)
{
    return frame_referent(target, WORD(target, frame, frame.code));
}

static inline Address frame_function(const Target *target, Address frame)
{
    return frame_referent(target, WORD(target, frame, frame.function));
}

/* Return a frame's variable or, after its variables, an entry of its value stack. May return 0. */
static inline Address frame_slot(const Target *target, Address frame, size_t index)
{
    return frame_referent(target, word_at(target, frame + target->layout.frame.slots, index));
}

/* Return how many variables and value stack entries a frame of `code` has room for. */
static inline size_t frame_slot_limit(const Target *target, Address code)
{
    return (size_t)(uint32_t)INT(target, code, code.variable_count) + (uint32_t)INT(target, code, code.stack_size);
}

/* Return how many of those a frame has now. Valid only while the frame is not running. */
size_t frame_slots_in_use(const Target *target, Address frame);

/* Return the index of the instruction that a frame is at, which is -1 before it starts. */
static inline int frame_instruction(const Target *target, Address frame)
{
    Address first = frame_code(target, frame) + target->layout.code.instructions;
    return (int)((int64_t)(WORD(target, frame, frame.instruction) - first) / INSTRUCTION_BYTES);
}

/* Whether a frame has begun to run Python code. Until then its variables may be unset. */
static inline bool frame_is_complete(const Target *target, Address frame)
{
    uint8_t owner = BYTE(target, frame, frame.owner);
    return owner == OWNED_BY_GENERATOR ||
           (owner <= OWNED_BY_FRAME_OBJECT &&
            frame_instruction(target, frame) >= INT(target, frame_code(target, frame), code.first_traceable));
}

/* Return `frame` or its nearest caller that is complete. Only for frames that hold still. */
static inline Address complete_frame(const Target *target, Address frame)
{
    while (frame && !frame_is_complete(target, frame))
        frame = WORD(target, frame, frame.previous);
    return frame;
}

/* Return a thread's innermost frame, or 0. Before 3.13 that pointer lies in a struct on the thread's C stack. */
static inline Address thread_frame(const Target *target, Address thread)
{
    Address found = WORD(target, thread, thread.frame);
    return found && !is_at_least(target, 13) ? WORD(target, found, thread.c_frame_frame) : found;
}

/* Generators, coroutines and async generators share one layout. */
static inline bool is_generator(const Target *target, Address object)
{
    return IS_EXACTLY(target, object, coroutine) || IS_EXACTLY(target, object, generator) ||
           IS_EXACTLY(target, object, async_generator);
}

static inline int generator_state(const Target *target, Address generator)
{
    return (int8_t)BYTE(target, generator, generator.state);
}

/* Return the generator's frame, or 0 once it has finished. */
static inline Address generator_frame(const Target *target, Address generator)
{
    bool has_frame = generator_state(target, generator) <= (int)target->layout.generator.executing;
    return has_frame ? generator + target->layout.generator.frame : 0;
}

static inline Address frame_generator(const Target *target, Address frame)
{
    return frame - target->layout.generator.frame;
}

bool frame_is_running(const Target *target, Address frame);

/* Return the unfinished generator or coroutine that a suspended frame waits for, or 0. */
Address frame_awaited(const Target *target, Address frame);

/* Return the line of an instruction, or the code's first line if the instruction has none. */
int code_line(const Target *target, Address code, int instruction);

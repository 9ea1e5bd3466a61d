/* The flight recorder: write down what memory is made of each time that it rises by a step.
 *
 * The samplers call this from inside the allocator, so a record is on the control page before the program has
 * touched the new block. The recorder knows only what was allocated. The launcher, which sees what is resident,
 * sets the levels at which a record is wanted and decides which records to keep. */
#pragma once

#include "probe/control.h"
#include "sampling/live_samples.h"

/* Start from the present level, on a new control page. This and the next three take live_samples_lock(). */
void recorder_connect(void);

/* Start to measure call number `number` of a check. */
void recorder_begin_call(int64_t number);

/* In a live program, write a record that also has the stack of each thread. Those tell what was running if memory
 * rises without an allocation. Needs the GIL. */
void recorder_look(void);

/* Note that the program is exiting by its own will, and after a peak the most memory that it has had.
 * Needs the GIL. */
void recorder_exit(void);

/* The functions below need the lock. */

/* Whether recorder_note_rise() would write a record, for which it reads Python's frames. */
bool recorder_is_due(void);

/* Call this when a sample or a mapping has been added. */
void recorder_note_rise(void);

/* Call this when an allocation of `size` bytes has failed. Takes over the reference to `stack`. */
void recorder_note_refusal(size_t size, StackId stack);

/* Note where a child may have been started, or a file in a tmpfs was made. Neither is in the program's memory. */
void recorder_note_origin(OriginKind kind, StackId stack);

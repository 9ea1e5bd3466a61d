/* The table of live samples, from Python's allocator and from malloc, and the lock that guards it
 * and the tables of sampling/stacks.h and sampling/resources.h.
 *
 * Each byte has the same chance of being picked, so a block's weight is an unbiased estimate of
 * the bytes it stands for. Nothing here allocates or calls Python.
 */
#pragma once

#include "sampling/stacks.h"
#include "shim/shim.h"

typedef struct {
    const void *block;
    uint64_t size;
    float weight;
    StackId stack : 30;
    uint32_t is_native : 1;
    uint32_t claimed : 1; /* set only in the capture process */
} Sample;

/* Adapts the mean interval to a budget of samples per second of CPU: a quiet program is sampled
 * densely, and a busy one pays no more. Time spent waiting earns a small part of the budget too. */
typedef struct {
    double interval, per_second;
    uint64_t period_start_ns, period_start_cpu_ns, period_samples;
} Pacer;

/* Samples per slot, so that most frees need no lookup. The shim keeps those for native blocks. */
extern uint8_t *native_filter;

/* Every free of Python's asks this one, so it has a bit per slot: a byte each crowds the program's
 * own data out of the cache. */
extern uint64_t python_filter[FILTER_SLOTS / 64];

static inline bool may_be_python_sample(const void *block)
{
    return UNLIKELY(python_filter[filter_index(block) / 64] >> filter_index(block) % 64 & 1);
}

/* Returns false, without the lock, when this thread holds it already: it has come back in through
 * a signal handler. Also once the tables are abandoned, as they are when the lock's owner has kept it
 * for ten seconds or so: a signal handler may have jumped out from under it. */
bool samples_lock(void);
bool samples_try_lock(void);
void samples_unlock(void);

/* In the child of a fork. If a thread held the lock just then, the tables may be half updated, and are
 * abandoned. Holding it across the fork instead would deadlock with libc's own locks, which other
 * threads hold while they allocate. */
void samples_forked(void);

/* Drop the sample of a block that is about to be freed, if it has one. Takes the lock itself. */
void samples_forget(const void *block);

/* The rest needs the lock, or the capture process. */

/* Around a capture in place. Other threads wait for the lock for as long as that takes. Unless the
 * capture ended tidily, the tables are abandoned. */
void samples_lend(void);
void samples_take_back(bool is_tidy);

/* Remember a block, taking over the reference to its stack. `block` is only a key. Returns false
 * when there was no memory for the table. */
bool samples_add(Sample sample);
void samples_drop_python(void);
Sample *samples_find(const void *block);
Sample *samples_slots(size_t *capacity);
size_t samples_resident_bytes(void);

static inline Sample *python_sample(const void *block)
{
    Sample *sample = may_be_python_sample(block) ? samples_find(block) : NULL;
    return sample && !sample->is_native ? sample : NULL;
}

float sample_weight(size_t size, double interval);

void pacer_start(Pacer *pacer, double per_second);
void pacer_count(Pacer *pacer);

/* Bring the interval down if samples have stopped coming. Returns true when it changed. */
bool pacer_wake(Pacer *pacer);

/* Bytes until the next sample. The distribution has no memory, so a redraw adds no bias. */
int64_t pacer_draw(const Pacer *pacer);

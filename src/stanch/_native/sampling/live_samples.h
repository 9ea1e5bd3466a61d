/* The table of sampled blocks that have not been freed, from Python's allocator and from malloc. Its lock also
 * guards the tables of sampling/stacks.h and sampling/resources.h.
 *
 * Each allocated byte has the same chance of being picked, so a sample's weight is an unbiased estimate of the
 * bytes that it stands for. Nothing here calls malloc or Python. */
#pragma once

#include "sampling/stacks.h"
#include "shim/shim.h"

/* A strand is a thread or, where the thread runs one, an asyncio task or another context. */
#define STRAND_BITS 12
#define STRAND_LIMIT (1u << STRAND_BITS)

typedef struct {
    const void *block;
    uint64_t size : POINTER_WIDTH;
    uint64_t strand : STRAND_BITS; /* a hash of the strand that allocated the block */
    uint64_t is_resized : 1;       /* the block got its size from realloc() */
    uint64_t is_arena : 1;         /* the block is a whole arena of pymalloc's, and its `size` is left at 0 */
    uint64_t born_ns;
    float weight;
    StackId stack : 30;
    uint32_t is_native : 1;
    uint32_t claimed : 1; /* the current capture has accounted for this sample */
} Sample;

/* The mean number of bytes between samples, adapted to a budget of samples per second of CPU time. A quiet
 * program is sampled densely, and a busy one sparsely. Wall time also adds a little to the budget. */
typedef struct {
    double interval, per_second;
    uint64_t period_start_ns, period_start_cpu_ns, period_samples;
} SampleRate;

/* The weight of all samples, plus the size of the private mappings of sampling/resources.h. Changing it needs the
 * lock. */
extern int64_t live_bytes;
void live_bytes_change(int64_t change);

/* Return the strand that a thread runs now. `thread` is the calling thread's state, or 0 if it has none. */
uint32_t strand_of(Address thread);

/* The sampled blocks of each allocator. The shim owns the first filter. The second is hidden, so that each free by
 * Python reaches it without a look-up of its address. */
extern Filter *native_filter;
extern __attribute__((visibility("hidden"))) Filter python_filter;

static inline bool may_be_python_sample(const void *block)
{
    return UNLIKELY(filter_may_have(&python_filter, block));
}

/* Take the lock, or return false in two cases. Either this thread holds it already, and has re-entered through a
 * signal handler. Or the tables are abandoned for good, which happens when a thread has waited about ten seconds
 * for the lock: its owner may have left by a longjmp from a signal handler. */
bool live_samples_lock(void);
bool live_samples_try_lock(void);
void live_samples_unlock(void);

/* Call this in the child of a fork. If a thread held the lock at the fork, the tables may be half updated, and
 * are abandoned. Taking the lock before the fork would avoid that, but could deadlock: other threads hold libc's
 * locks while they allocate, and fork() needs those locks. */
void live_samples_after_fork(void);

/* Drop the sample of a block that is about to be freed, if it has one. Takes the lock itself. */
void live_samples_forget(const void *block);

/* The functions below need the lock. The capture process starts with the lock held, so it may call them too. */

/* Call these before and after a capture that works in the program's own memory. In between, other threads wait
 * for the lock without a time limit. If `is_tidy` is false, the capture may have left the tables half updated,
 * and they are abandoned. */
void live_samples_lend(void);
void live_samples_take_back(bool is_tidy);

/* Add a sample, born now. The table takes over the reference to its stack, and never dereferences `block`. Returns
 * false, having released the stack, if there is no memory for the table. */
bool live_samples_add(Sample sample);

/* Drop the samples that only the hooks on Python's allocator could see freed. If they are STILL_COUNTED in
 * `live_bytes`, the launcher does not take this for a fall of memory. */
typedef enum { NO_LONGER_COUNTED, STILL_COUNTED } Dropped;
void live_samples_drop_python(Dropped dropped);

Sample *live_samples_find(const void *block);
Sample *live_samples_slots(size_t *capacity);
size_t live_samples_resident_bytes(void);

static inline Sample *python_sample(const void *block)
{
    Sample *sample = may_be_python_sample(block) ? live_samples_find(block) : NULL;
    return sample && !sample->is_native && !sample->is_arena ? sample : NULL;
}

static inline Sample *native_sample(const void *block)
{
    Sample *sample = native_filter && filter_may_have(native_filter, block) ? live_samples_find(block) : NULL;
    return sample && sample->is_native ? sample : NULL;
}

float sample_weight(size_t size, double interval);

void sample_rate_start(SampleRate *rate, double per_second);
void sample_rate_count(SampleRate *rate);

/* Adapt the interval now if samples come far more rarely than the budget allows. Returns true if it did. */
bool sample_rate_adapt_if_quiet(SampleRate *rate);

/* Draw the number of bytes until the next sample. The distribution is memoryless, so a redraw adds no bias. */
int64_t sample_rate_draw(const SampleRate *rate);

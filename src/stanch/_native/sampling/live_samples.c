#include "sampling/live_samples.h"

#include "common/hash.h"
#include "common/pages.h"
#include "probe/control.h"
#include "probe/interpreter.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>

#define LARGEST_INTERVAL (1024.0 * 1024)
/* A calm process may have a larger interval, until it has allocated this much more than it has freed. */
#define LARGEST_CALM_INTERVAL (4 * LARGEST_INTERVAL)
#define CALM_RISE_BYTES (12 << 20)
#define FIRST_CAPACITY (1u << 12)
#define LAST_CAPACITY (1u << 18)
#define SAMPLES_PER_PERIOD 64
#define WAITING_SHARE 0.15
#define SPINS_BEFORE_SLEEP 64
#define SPINS_BEFORE_GIVING_UP 100000

int64_t live_bytes;
Filter *native_filter;
Filter python_filter;

static _Atomic uintptr_t owner;
static _Atomic bool abandoned, is_capturing_in_place;
static Sample *slots;
static size_t capacity, live;
static double smallest_interval = 256;
static uint64_t random_state = 0x2545F4914F6CDD1Du;

bool live_samples_try_lock(void)
{
    uintptr_t unlocked = 0;
    return !abandoned && atomic_compare_exchange_strong(&owner, &unlocked, (uintptr_t)pthread_self());
}

bool live_samples_lock(void)
{
    for (int spins = 0; !live_samples_try_lock(); spins++) {
        if (is_capturing_in_place)
            spins = SPINS_BEFORE_SLEEP;
        if (spins == SPINS_BEFORE_GIVING_UP)
            abandoned = true;
        if (abandoned || owner == (uintptr_t)pthread_self())
            return false;
        /* Sleep after a while, because yielding alone would never let a lock owner of lower priority run. */
        if (spins < SPINS_BEFORE_SLEEP)
            sched_yield();
        else
            sleep_briefly(50000);
    }
    return true;
}

void live_samples_unlock(void)
{
    atomic_store_explicit(&owner, 0, memory_order_release);
}

void live_samples_after_fork(void)
{
    abandoned |= owner != 0;
}

void live_samples_lend(void)
{
    is_capturing_in_place = true;
    stacks_begin_in_place();
}

void live_samples_take_back(bool is_tidy)
{
    if (is_tidy) {
        stacks_end_in_place();
        for (size_t i = 0; i < capacity; i++)
            if (slots[i].claimed)
                slots[i].claimed = false;
    } else {
        abandoned = true;
    }
    is_capturing_in_place = false;
}

static double random_fraction(void)
{
    random_state ^= random_state << 13;
    random_state ^= random_state >> 7;
    random_state ^= random_state << 17;
    return (double)((random_state >> 11) + 1) / 9007199254740992.0;
}

static size_t ideal_slot(const void *block)
{
    return mix(0, address_key((Address)block)) & (capacity - 1);
}

static Sample *slot_for(const void *block)
{
    size_t index = ideal_slot(block);
    while (slots[index].block && slots[index].block != block)
        index = (index + 1) & (capacity - 1);
    return &slots[index];
}

Sample *live_samples_find(const void *block)
{
    Sample *sample = slots && block ? slot_for(block) : NULL;
    return sample && sample->block ? sample : NULL;
}

static void count_in_filter(const Sample *sample, int change)
{
    filter_change(sample->is_native ? native_filter : &python_filter, sample->block, change);
}

void live_bytes_change(int64_t change)
{
    Control *page = control;
    live_bytes += change;
    if (page)
        atomic_store_explicit(&page->live_bytes, live_bytes, memory_order_relaxed);
}

uint32_t strand_of(Address thread)
{
    Address context = thread ? WORD(&this_python, thread, thread.context) : 0;
    return mix(0, address_key(context ? context : thread)) % STRAND_LIMIT;
}

static void drop(const Sample *sample)
{
    live_bytes_change(-(int64_t)sample->weight);
    count_in_filter(sample, -1);
    stacks_release(sample->stack);
    live--;
}

static void live_samples_remove(const void *block)
{
    Sample *sample = live_samples_find(block);
    if (!sample)
        return;
    drop(sample);
    /* Move later entries back into the hole, so that linear probing still finds them. */
    size_t mask = capacity - 1, hole = (size_t)(sample - slots);
    for (size_t next = (hole + 1) & mask; slots[next].block; next = (next + 1) & mask)
        if (((next - ideal_slot(slots[next].block)) & mask) >= ((next - hole) & mask)) {
            slots[hole] = slots[next];
            hole = next;
        }
    slots[hole].block = NULL;
}

void live_samples_forget(const void *block)
{
    if (live_samples_lock()) {
        live_samples_remove(block);
        live_samples_unlock();
    }
}

void live_samples_drop_python(Dropped dropped)
{
    for (size_t i = 0; i < capacity; i++)
        while (slots[i].block && !slots[i].is_native && !slots[i].is_arena) {
            live_bytes += dropped == STILL_COUNTED ? (int64_t)slots[i].weight : 0;
            live_samples_remove(slots[i].block);
        }
}

/* Move the samples to a table of twice the size. At the size limit, thin them out instead: drop samples of low
 * weight at random, and raise the weight of those that remain so that the estimates stay unbiased. */
static bool make_room(void)
{
    size_t old_capacity = capacity;
    size_t new_capacity = !capacity ? FIRST_CAPACITY : capacity < LAST_CAPACITY ? capacity * 2 : capacity;
    Sample *old = slots, *fresh = pages_new(new_capacity * sizeof(Sample));
    if (!fresh)
        return false;
    double smallest_weight = 0;
    if (new_capacity == old_capacity) {
        for (size_t i = 0; i < old_capacity; i++)
            smallest_weight += old[i].block ? log(old[i].weight) / (double)live : 0;
        smallest_weight = 2 * exp(smallest_weight);
        smallest_interval = fmin(fmax(smallest_interval * 2, smallest_weight), LARGEST_INTERVAL);
    }
    slots = fresh;
    capacity = new_capacity;
    for (Sample *sample = old; sample != old + old_capacity; sample++) {
        if (!sample->block)
            continue;
        if (sample->weight < smallest_weight * random_fraction()) {
            drop(sample);
            continue;
        }
        float weight = (float)fmax(sample->weight, smallest_weight);
        live_bytes_change((int64_t)weight - (int64_t)sample->weight);
        sample->weight = weight;
        *slot_for(sample->block) = *sample;
    }
    pages_free(old, old_capacity * sizeof(Sample));
    return true;
}

bool live_samples_add(Sample sample)
{
    live_samples_remove(sample.block);
    if (live * 2 >= capacity && !make_room()) {
        stacks_release(sample.stack);
        return false;
    }
    /* In this order, a launcher that has not seen the block yet has also read an earlier time. */
    live_bytes_change((int64_t)sample.weight);
    sample.born_ns = now_ns();
    *slot_for(sample.block) = sample;
    count_in_filter(&sample, +1);
    live++;
    return true;
}

Sample *live_samples_slots(size_t *count)
{
    *count = capacity;
    return slots;
}

size_t live_samples_resident_bytes(void)
{
    return capacity * sizeof(Sample) + stacks_resident_bytes();
}

float sample_weight(size_t size, double interval)
{
    return (float)((double)size / -expm1(-(double)size / interval));
}

static uint64_t cpu_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * 1000000000u + (uint64_t)used.tv_nsec;
}

void sample_rate_start(SampleRate *rate, double per_second)
{
    *rate = (SampleRate){smallest_interval, per_second, now_ns(), cpu_ns(), 0};
}

static double allowed_per_second(const SampleRate *rate)
{
    const Control *page = control;
    int64_t most = page ? page->sample_rate : 0;
    return most > 0 ? (double)most : rate->per_second;
}

static double largest_interval(void)
{
    const Control *page = control;
    bool is_calm = page && page->is_calm && live_bytes - page->calm_live_bytes < CALM_RISE_BYTES;
    return is_calm ? LARGEST_CALM_INTERVAL : LARGEST_INTERVAL;
}

static void adapt(SampleRate *rate)
{
    SampleRate before = *rate;
    sample_rate_start(rate, before.per_second);
    double budgeted_ns = (double)(rate->period_start_cpu_ns - before.period_start_cpu_ns) +
                        WAITING_SHARE * (double)(rate->period_start_ns - before.period_start_ns);
    double change = ((double)before.period_samples + 1) / (allowed_per_second(rate) * budgeted_ns / 1e9 + 1);
    rate->interval = fmax(smallest_interval, fmin(before.interval * fmax(0.125, fmin(change, 4)), largest_interval()));
}

void sample_rate_count(SampleRate *rate)
{
    if (++rate->period_samples >= SAMPLES_PER_PERIOD || rate->interval > largest_interval())
        adapt(rate);
}

bool sample_rate_adapt_if_quiet(SampleRate *rate)
{
    bool is_late = (double)(now_ns() - rate->period_start_ns) * allowed_per_second(rate) > 4e9 * SAMPLES_PER_PERIOD;
    if (is_late)
        adapt(rate);
    return is_late;
}

int64_t sample_rate_draw(const SampleRate *rate)
{
    return (int64_t)(-log(random_fraction()) * rate->interval) + 1;
}

#include "sampling/live_samples.h"

#include "common/hash.h"
#include "common/pages.h"
#include "probe/control.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>

#define SPARSEST_INTERVAL (1024.0 * 1024)
#define FIRST_CAPACITY (1u << 12)
#define LAST_CAPACITY (1u << 18)
#define SAMPLES_PER_PERIOD 64
#define WAITING_SHARE 0.15
#define SPINS_BEFORE_SLEEP 64
#define SPINS_BEFORE_GIVING_UP 100000

uint8_t *native_filter;
uint64_t python_filter[FILTER_SLOTS / 64];

static uint8_t python_counts[FILTER_SLOTS];
static _Atomic uintptr_t owner;
static _Atomic bool abandoned, is_lent;
static Sample *slots;
static size_t capacity, live;
static double densest = 256;
static uint64_t random_state = 0x2545F4914F6CDD1Du;

bool samples_try_lock(void)
{
    uintptr_t nobody = 0;
    return !abandoned && atomic_compare_exchange_strong(&owner, &nobody, (uintptr_t)pthread_self());
}

bool samples_lock(void)
{
    for (int spins = 0; !samples_try_lock(); spins++) {
        if (is_lent)
            spins = SPINS_BEFORE_SLEEP;
        if (spins == SPINS_BEFORE_GIVING_UP)
            abandoned = true;
        if (abandoned || owner == (uintptr_t)pthread_self())
            return false;
        /* Yielding alone would never let an owner of lower priority run. */
        if (spins < SPINS_BEFORE_SLEEP)
            sched_yield();
        else
            sleep_briefly(50000);
    }
    return true;
}

void samples_unlock(void)
{
    atomic_store_explicit(&owner, 0, memory_order_release);
}

void samples_forked(void)
{
    abandoned |= owner != 0;
}

void samples_lend(void)
{
    is_lent = true;
    stacks_lend();
}

void samples_take_back(bool is_tidy)
{
    if (is_tidy) {
        stacks_take_back();
        for (size_t i = 0; i < capacity; i++)
            if (slots[i].claimed)
                slots[i].claimed = false;
    } else {
        abandoned = true;
    }
    is_lent = false;
}

static double random_fraction(void)
{
    random_state ^= random_state << 13;
    random_state ^= random_state >> 7;
    random_state ^= random_state << 17;
    return (double)((random_state >> 11) + 1) / 9007199254740992.0;
}

static size_t home_of(const void *block)
{
    return mix(0, address_key(block)) & (capacity - 1);
}

static Sample *slot_for(const void *block)
{
    size_t index = home_of(block);
    while (slots[index].block && slots[index].block != block)
        index = (index + 1) & (capacity - 1);
    return &slots[index];
}

Sample *samples_find(const void *block)
{
    Sample *sample = slots && block ? slot_for(block) : NULL;
    return sample && sample->block ? sample : NULL;
}

/* A full filter slot stays full: it no longer knows how many samples it stands for. */
static void filter_change(const Sample *sample, int change)
{
    size_t slot = filter_index(sample->block);
    uint8_t *count = &(sample->is_native ? native_filter : python_counts)[slot];
    if (*count != UINT8_MAX)
        *count = (uint8_t)(*count + change);
    uint64_t *word = &python_filter[slot / 64], bit = (uint64_t)1 << slot % 64;
    if (!sample->is_native)
        *word = *count ? *word | bit : *word & ~bit;
}

static void drop(const Sample *sample)
{
    filter_change(sample, -1);
    stacks_release(sample->stack);
    live--;
}

static void samples_remove(const void *block)
{
    Sample *sample = samples_find(block);
    if (!sample)
        return;
    drop(sample);
    size_t mask = capacity - 1, hole = (size_t)(sample - slots);
    for (size_t next = (hole + 1) & mask; slots[next].block; next = (next + 1) & mask)
        if (((next - home_of(slots[next].block)) & mask) >= ((next - hole) & mask)) {
            slots[hole] = slots[next];
            hole = next;
        }
    slots[hole].block = NULL;
}

void samples_forget(const void *block)
{
    if (samples_lock()) {
        samples_remove(block);
        samples_unlock();
    }
}

void samples_drop_python(void)
{
    for (size_t i = 0; i < capacity; i++)
        while (slots[i].block && !slots[i].is_native)
            samples_remove(slots[i].block);
}

/* Move to a larger table. At the size limit, keep light samples by lot and make them heavier. */
static bool make_room(void)
{
    size_t old_capacity = capacity;
    size_t new_capacity = !capacity ? FIRST_CAPACITY : capacity < LAST_CAPACITY ? capacity * 2 : capacity;
    Sample *old = slots, *fresh = pages_new(new_capacity * sizeof(Sample));
    if (!fresh)
        return false;
    double lightest = 0;
    if (new_capacity == old_capacity) {
        for (size_t i = 0; i < old_capacity; i++)
            lightest += old[i].block ? log(old[i].weight) / (double)live : 0;
        lightest = 2 * exp(lightest);
        densest = fmin(fmax(densest * 2, lightest), SPARSEST_INTERVAL);
    }
    slots = fresh;
    capacity = new_capacity;
    for (Sample *sample = old; sample != old + old_capacity; sample++) {
        if (!sample->block)
            continue;
        if (sample->weight < lightest * random_fraction()) {
            drop(sample);
            continue;
        }
        sample->weight = (float)fmax(sample->weight, lightest);
        *slot_for(sample->block) = *sample;
    }
    pages_free(old, old_capacity * sizeof(Sample));
    return true;
}

bool samples_add(Sample sample)
{
    samples_remove(sample.block);
    if (live * 2 >= capacity && !make_room()) {
        stacks_release(sample.stack);
        return false;
    }
    *slot_for(sample.block) = sample;
    filter_change(&sample, +1);
    live++;
    return true;
}

Sample *samples_slots(size_t *count)
{
    *count = capacity;
    return slots;
}

size_t samples_resident_bytes(void)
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

void pacer_start(Pacer *pacer, double per_second)
{
    *pacer = (Pacer){densest, per_second, now_ns(), cpu_ns(), 0};
}

static void adapt(Pacer *pacer)
{
    Pacer before = *pacer;
    pacer_start(pacer, before.per_second);
    double earning_ns = (double)(pacer->period_start_cpu_ns - before.period_start_cpu_ns) +
                        WAITING_SHARE * (double)(pacer->period_start_ns - before.period_start_ns);
    double change = ((double)before.period_samples + 1) / (before.per_second * earning_ns / 1e9 + 1);
    pacer->interval = fmax(densest, fmin(before.interval * fmax(0.125, fmin(change, 4)), SPARSEST_INTERVAL));
}

void pacer_count(Pacer *pacer)
{
    if (++pacer->period_samples >= SAMPLES_PER_PERIOD)
        adapt(pacer);
}

bool pacer_wake(Pacer *pacer)
{
    bool is_late = (double)(now_ns() - pacer->period_start_ns) * pacer->per_second > 4e9 * SAMPLES_PER_PERIOD;
    if (is_late)
        adapt(pacer);
    return is_late;
}

int64_t pacer_draw(const Pacer *pacer)
{
    return (int64_t)(-log(random_fraction()) * pacer->interval) + 1;
}

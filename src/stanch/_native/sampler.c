#include "sampler.h"

#include "control.h"
#include "tables.h"
#include "ticker.h"

#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>

#define DENSEST_INTERVAL 256.0
#define SPARSEST_INTERVAL (1024.0 * 1024)
#define FIRST_CAPACITY (1u << 12)
#define LAST_CAPACITY (1u << 18)
#define SAMPLES_BETWEEN_ADAPTATIONS 64

uint8_t sampler_filter[FILTER_SLOTS];

/* The raw domain is left alone: pymalloc forwards large blocks to it, which would count twice. */
static PyMemAllocatorEx wrapped_object, wrapped_memory;

/* Bytes until the next sample. Interpreters with their own GIL race on it, which at worst moves a
 * sample; everything else is behind the lock. */
static int64_t countdown = INT64_MAX;

static atomic_flag lock = ATOMIC_FLAG_INIT;
static bool installed, enabled, held;
static Sample *slots;
static size_t capacity, live;
static double interval = DENSEST_INTERVAL, densest = DENSEST_INTERVAL, budget;
static uint64_t random_state = 0x2545F4914F6CDD1Du, period_start_ns, period_samples, repairs;

void sampler_lock(void)
{
    while (atomic_flag_test_and_set_explicit(&lock, memory_order_acquire))
        sched_yield();
}

void sampler_unlock(void)
{
    atomic_flag_clear_explicit(&lock, memory_order_release);
}

static double random_fraction(void)
{
    random_state ^= random_state << 13;
    random_state ^= random_state >> 7;
    random_state ^= random_state << 17;
    return (double)((random_state >> 11) + 1) / 9007199254740992.0;
}

/* The exponential distribution has no memory, so redrawing at any moment adds no bias. */
static void draw_countdown(void)
{
    countdown = enabled && !held ? (int64_t)(-log(random_fraction()) * interval) : INT64_MAX;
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

Sample *sampler_find(const void *block)
{
    Sample *sample = slots && block ? slot_for(block) : NULL;
    return sample && sample->block ? sample : NULL;
}

/* A full filter slot stays full: it no longer knows how many samples it stands for. */
static void filter_change(const void *block, int change)
{
    uint8_t *count = sampler_filter_slot(block);
    if (*count != UINT8_MAX)
        *count = (uint8_t)(*count + change);
}

static void drop(const Sample *sample)
{
    filter_change(sample->block, -1);
    stacks_release(sample->stack);
    live--;
}

static void remove_sample(Sample *sample)
{
    drop(sample);
    size_t mask = capacity - 1, hole = (size_t)(sample - slots);
    for (size_t next = (hole + 1) & mask; slots[next].block; next = (next + 1) & mask)
        if (((next - home_of(slots[next].block)) & mask) >= ((next - hole) & mask)) {
            slots[hole] = slots[next];
            hole = next;
        }
    slots[hole].block = NULL;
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
            lightest += old[i].block ? 2.0 * old[i].weight / (double)live : 0;
        densest = fmin(densest * 2, SPARSEST_INTERVAL);
        interval = fmax(interval, densest);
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
    if (old)
        munmap(old, old_capacity * sizeof(Sample));
    return true;
}

static void adapt(void)
{
    uint64_t now = now_ns();
    double allowed = budget * (double)(now - period_start_ns) / 1e9;
    double change = ((double)period_samples + 1) / (allowed + 1);
    interval = fmax(densest, fmin(interval * fmax(0.125, fmin(change, 2)), SPARSEST_INTERVAL));
    period_start_ns = now;
    period_samples = 0;
}

/* Remember that `block` was picked.
 *
 * Called inside the allocator while the caller's object may be half built, so it must not allocate
 * or call Python. `block` is only a key. Without memory for its table the sampler switches off. */
static __attribute__((noinline)) void *record(void *block, size_t size)
{
    int saved_errno = errno;
    sampler_lock();
    if (enabled && live * 2 >= capacity && !make_room())
        enabled = false;
    if (enabled && block && size) {
        Sample *sample = sampler_find(block);
        if (sample)
            remove_sample(sample);
        PyThreadState *thread = current_thread();
        *slot_for(block) = (Sample){block, size, (float)((double)size / -expm1(-(double)size / interval)),
                                    thread ? stacks_from_thread(thread_frame(thread)) : 0, false};
        filter_change(block, +1);
        live++;
        if (++period_samples >= SAMPLES_BETWEEN_ADAPTATIONS)
            adapt();
    }
    draw_countdown();
    sampler_unlock();
    ticker_resume();
    errno = saved_errno;
    return block;
}

static __attribute__((noinline)) void forget(const void *block)
{
    sampler_lock();
    Sample *sample = sampler_find(block);
    if (sample)
        remove_sample(sample);
    sampler_unlock();
}

static inline bool is_picked(size_t size)
{
    countdown = (int64_t)((uint64_t)countdown - size);
    return UNLIKELY(countdown < 0);
}

/* The hooks are installed with the wrapped allocator's own context, so the usual case is one
 * subtraction or one load, and a jump. */
#define DEFINE_HOOKS(domain)                                                                       \
    static __attribute__((noinline)) void *domain##_malloc_picked(void *context, size_t size)      \
    {                                                                                              \
        return record(wrapped_##domain.malloc(context, size), size);                               \
    }                                                                                              \
    static void *domain##_malloc(void *context, size_t size)                                       \
    {                                                                                              \
        if (is_picked(size))                                                                       \
            return domain##_malloc_picked(context, size);                                          \
        return wrapped_##domain.malloc(context, size);                                             \
    }                                                                                              \
    static void *domain##_calloc(void *context, size_t count, size_t size)                         \
    {                                                                                              \
        if (is_picked(count * size))                                                               \
            return record(wrapped_##domain.calloc(context, count, size), count * size);            \
        return wrapped_##domain.calloc(context, count, size);                                      \
    }                                                                                              \
    static void *domain##_realloc(void *context, void *block, size_t size)                         \
    {                                                                                              \
        if (UNLIKELY(*sampler_filter_slot(block)))                                                 \
            forget(block);                                                                         \
        if (is_picked(size))                                                                       \
            return record(wrapped_##domain.realloc(context, block, size), size);                   \
        return wrapped_##domain.realloc(context, block, size);                                     \
    }                                                                                              \
    static __attribute__((noinline)) void domain##_free_picked(void *context, void *block)         \
    {                                                                                              \
        forget(block);                                                                             \
        wrapped_##domain.free(context, block);                                                     \
    }                                                                                              \
    static void domain##_free(void *context, void *block)                                          \
    {                                                                                              \
        if (UNLIKELY(*sampler_filter_slot(block)))                                                 \
            domain##_free_picked(context, block);                                                  \
        else                                                                                       \
            wrapped_##domain.free(context, block);                                                 \
    }                                                                                              \
    static void domain##_install(PyMemAllocatorDomain which)                                       \
    {                                                                                              \
        PyMem_GetAllocator(which, &wrapped_##domain);                                              \
        PyMemAllocatorEx hooks = {wrapped_##domain.ctx, domain##_malloc, domain##_calloc,          \
                                  domain##_realloc, domain##_free};                                \
        PyMem_SetAllocator(which, &hooks);                                                         \
    }

DEFINE_HOOKS(object)
DEFINE_HOOKS(memory)

bool sampler_start(double samples_per_second)
{
    sampler_lock();
    bool ready = enabled = stacks_init() && (slots || make_room());
    budget = samples_per_second;
    interval = densest;
    period_start_ns = now_ns();
    period_samples = 0;
    draw_countdown();
    sampler_unlock();
    if (ready && !installed) {
        installed = true;
        object_install(PYMEM_DOMAIN_OBJ);
        memory_install(PYMEM_DOMAIN_MEM);
    }
    return ready;
}

void sampler_stop(void)
{
    enabled = false;
    countdown = INT64_MAX;
}

void sampler_adapt(void)
{
    /* Never wait: the caller has no GIL, and could make a thread that has it spin. */
    if (atomic_flag_test_and_set_explicit(&lock, memory_order_acquire))
        return;
    if (enabled && now_ns() - period_start_ns > 4e9 * SAMPLES_BETWEEN_ADAPTATIONS / budget) {
        adapt();
        draw_countdown();
    }
    sampler_unlock();
}

void sampler_hurry(void)
{
    sampler_lock();
    interval = densest;
    draw_countdown();
    sampler_unlock();
}

static void hold_countdown(bool hold)
{
    sampler_lock();
    held = hold;
    draw_countdown();
    sampler_unlock();
}

static bool is_hooked(void *(*allocate)(size_t), void (*release)(void *))
{
    hold_countdown(true);
    release(allocate(1));
    bool seen = *(volatile int64_t *)&countdown != INT64_MAX;
    hold_countdown(false);
    return seen;
}

void sampler_repair(void)
{
    if (!installed)
        return;
    bool has_object = is_hooked(PyObject_Malloc, PyObject_Free);
    bool has_memory = is_hooked(PyMem_Malloc, PyMem_Free);
    if (has_object && has_memory)
        return;
    sampler_lock();
    for (Sample *sample = slots; sample != slots + capacity; sample++)
        if (sample->block) {
            drop(sample);
            sample->block = NULL;
        }
    repairs++;
    sampler_unlock();
    if (!has_object)
        object_install(PYMEM_DOMAIN_OBJ);
    if (!has_memory)
        memory_install(PYMEM_DOMAIN_MEM);
}

Sample *sampler_slots(size_t *count)
{
    *count = capacity;
    return slots;
}

uint64_t sampler_interval(void)
{
    return enabled ? (uint64_t)interval : 0;
}

uint64_t sampler_repairs(void)
{
    return repairs;
}

size_t sampler_resident_bytes(void)
{
    return sizeof sampler_filter + capacity * sizeof(Sample) + stacks_resident_bytes();
}

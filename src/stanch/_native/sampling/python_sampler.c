#include "sampling/python_sampler.h"

#include "peaks/recorder.h"
#include "probe/control.h"
#include "probe/interpreter.h"
#include "probe/ticker.h"
#include "sampling/malloc_sampler.h"
#include "target/frames.h"

/* pymalloc passes blocks over 512 bytes on to malloc, and the debug hooks add to a request. */
#define SERVED_BY_PYMALLOC 480

/* The allocator of arenas also serves the small chunks in which threads keep their frames. */
#define SMALLEST_ARENA (256u << 10)

/* The allocators that the hooks wrap. PyMem_Raw* is not hooked, because the malloc sampler sees those calls. */
static PyMemAllocatorEx wrapped_object, wrapped_memory;
static PyObjectArenaAllocator wrapped_arenas;

/* Bytes until the next sample. Interpreters with their own GIL race on this variable, which at worst shifts a
 * sample. The table of samples is protected by its lock. */
static int64_t countdown = INT64_MAX;

/* A request above this size may reach malloc. It takes the slow path, which pauses the malloc sampler so that the
 * block is not counted twice. */
static size_t largest_fast_request = SIZE_MAX;

static SampleRate rate;
static bool installed, enabled, is_testing_hooks, can_rest;
static _Atomic bool is_resting;
static uint64_t repairs, allocated_bytes;

/* Only an allocation can start a suspended ticker, and the next sample may be a megabyte away. So the countdown
 * then runs in short steps, and `held_back` is the part of it that lies beyond the present step. */
#define STEP_BYTES 256
static int64_t held_back;

static void set_countdown(int64_t bytes)
{
    held_back = ticker_is_suspended() && bytes > STEP_BYTES && bytes < INT32_MAX ? bytes - STEP_BYTES : 0;
    countdown = bytes - held_back;
}

static void draw_countdown(void)
{
    set_countdown(enabled && !is_testing_hooks ? sample_rate_draw(&rate) : INT64_MAX);
}

static StackId current_stack(void)
{
    Address thread = (Address)current_thread();
    return stacks_from_thread(&this_python, thread ? thread_frame(&this_python, thread) : 0, 0);
}

static __attribute__((noinline)) void note_refusal(size_t size)
{
    int saved_errno = errno;
    if (enabled && size && live_samples_lock()) {
        recorder_note_refusal(size, current_stack());
        live_samples_unlock();
    }
    errno = saved_errno;
}

/* Record `block` as a sample, and draw the next countdown.
 *
 * Called inside the allocator while the caller's object may be half built, so it must not allocate or call
 * Python. If there is no memory for the table, the sampler switches off. */
static void record(void *block, size_t size, bool is_resized)
{
    int saved_errno = errno;
    int64_t left = (int64_t)((uint64_t)countdown + (uint64_t)held_back);
    if (left > 0) {
        ticker_resume();
        set_countdown(left);
        errno = saved_errno;
        return;
    }
    if (!live_samples_lock())
        return;
    if (enabled && block && size) {
        float weight = sample_weight(size, rate.interval);
        allocated_bytes += (uint64_t)weight;
        enabled = live_samples_add((Sample){block, size, strand_of((Address)current_thread()), is_resized,
                                            .weight = weight, .stack = current_stack()});
        recorder_note_rise();
        sample_rate_count(&rate);
    }
    draw_countdown();
    live_samples_unlock();
    ticker_resume();
    errno = saved_errno;
}

static inline bool takes_fast_path(size_t size)
{
    countdown = (int64_t)((uint64_t)countdown - size);
    return LIKELY(countdown > 0 && size <= largest_fast_request);
}

static inline void *finish(ShimThread *paused, void *block, size_t size, bool is_resized)
{
    malloc_sampler_resume(paused);
    if (UNLIKELY(!block))
        note_refusal(size);
    if (UNLIKELY(countdown <= 0))
        record(block, size, is_resized);
    return block;
}

/* Define the hooks for one allocator domain. They are installed with the wrapped allocator's own context, so the
 * fast path is only a subtraction (or, for free, a load) and a jump. */
#define DEFINE_HOOKS(domain)                                                                       \
    static __attribute__((noinline)) void *domain##_malloc_slowly(void *context, size_t size)      \
    {                                                                                              \
        ShimThread *paused = malloc_sampler_pause();                                               \
        return finish(paused, wrapped_##domain.malloc(context, size), size, false);                \
    }                                                                                              \
    static void *domain##_malloc(void *context, size_t size)                                       \
    {                                                                                              \
        if (takes_fast_path(size))                                                                 \
            return wrapped_##domain.malloc(context, size);                                         \
        return domain##_malloc_slowly(context, size);                                              \
    }                                                                                              \
    static void *domain##_calloc(void *context, size_t count, size_t size)                         \
    {                                                                                              \
        if (takes_fast_path(count * size))                                                         \
            return wrapped_##domain.calloc(context, count, size);                                  \
        ShimThread *paused = malloc_sampler_pause();                                               \
        return finish(paused, wrapped_##domain.calloc(context, count, size), count * size, false); \
    }                                                                                              \
    static void *domain##_realloc(void *context, void *block, size_t size)                         \
    {                                                                                              \
        if (may_be_python_sample(block))                                                           \
            live_samples_forget(block);                                                            \
        if (takes_fast_path(size) && !block)                                                       \
            return wrapped_##domain.realloc(context, block, size);                                 \
        ShimThread *paused = malloc_sampler_pause();                                               \
        return finish(paused, wrapped_##domain.realloc(context, block, size), size, block != NULL);\
    }                                                                                              \
    static __attribute__((noinline)) void domain##_free_slowly(void *context, void *block)         \
    {                                                                                              \
        live_samples_forget(block);                                                                \
        wrapped_##domain.free(context, block);                                                     \
    }                                                                                              \
    static void domain##_free(void *context, void *block)                                          \
    {                                                                                              \
        if (may_be_python_sample(block))                                                           \
            domain##_free_slowly(context, block);                                                  \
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

static void record_arena(void *arena, size_t size)
{
    int saved_errno = errno;
    if (enabled && live_samples_lock()) {
        enabled = live_samples_add((Sample){arena, .strand = strand_of((Address)current_thread()), .is_arena = true,
                                            .weight = (float)size, .stack = current_stack()});
        recorder_note_rise();
        live_samples_unlock();
    }
    errno = saved_errno;
}

/* Keep pymalloc's arenas from being recorded as native memory, since the objects in them are counted already. */
static void *allocate_arena(void *context, size_t size)
{
    ShimThread *paused = malloc_sampler_pause();
    void *arena = wrapped_arenas.alloc(context, size);
    malloc_sampler_resume(paused);
    if (!arena)
        note_refusal(size);
    else if (is_resting && size >= SMALLEST_ARENA)
        record_arena(arena, size);
    return arena;
}

static void free_arena(void *context, void *arena, size_t size)
{
    if (may_be_python_sample(arena))
        live_samples_forget(arena);
    wrapped_arenas.free(context, arena, size);
}

/* Under PYTHONMALLOC=malloc even the smallest request goes to malloc, and under mimalloc none does. */
static bool reaches_malloc(size_t size)
{
    ShimThread *thread = malloc_sampler_pause();
    int64_t before = thread->countdown = INT32_MAX;
    PyObject_Free(PyObject_Malloc(size));
    bool seen = *(volatile int64_t *)&thread->countdown != before;
    thread->countdown = 0;
    malloc_sampler_resume(thread);
    return seen;
}

static void install(void)
{
    if (preloaded_shim) {
        largest_fast_request = reaches_malloc(1) ? 0 : SERVED_BY_PYMALLOC;
        can_rest = largest_fast_request && reaches_malloc(2 * SERVED_BY_PYMALLOC);
        PyObject_GetArenaAllocator(&wrapped_arenas);
        PyObject_SetArenaAllocator(&(PyObjectArenaAllocator){wrapped_arenas.ctx, allocate_arena, free_arena});
    }
    object_install(PYMEM_DOMAIN_OBJ);
    memory_install(PYMEM_DOMAIN_MEM);
}

static void restart(double samples_per_second)
{
    if (live_samples_lock()) {
        sample_rate_start(&rate, samples_per_second);
        draw_countdown();
        live_samples_unlock();
    }
}

/* Whether another tool, or Python's debugging, has hooks above or below ours. Plain pymalloc has no context. */
static bool has_company(PyMemAllocatorDomain domain, void *(*ours)(void *, size_t))
{
    PyMemAllocatorEx current;
    PyMem_GetAllocator(domain, &current);
    return current.malloc != ours || current.ctx;
}

static void begin_rest(void)
{
    can_rest = !has_company(PYMEM_DOMAIN_OBJ, object_malloc) && !has_company(PYMEM_DOMAIN_MEM, memory_malloc) &&
               live_samples_lock();
    if (!can_rest)
        return;
    PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &wrapped_object);
    PyMem_SetAllocator(PYMEM_DOMAIN_MEM, &wrapped_memory);
    live_samples_drop_python(STILL_COUNTED);
    is_resting = true;
    live_samples_unlock();
}

static void end_rest(void)
{
    if (is_resting) {
        is_resting = false;
        restart(rate.per_second);
        object_install(PYMEM_DOMAIN_OBJ);
        memory_install(PYMEM_DOMAIN_MEM);
    }
}

bool python_sampler_must_switch(void)
{
    return enabled && is_resting != (can_rest && control->is_calm);
}

void python_sampler_switch(void)
{
    if (python_sampler_must_switch())
        (is_resting ? end_rest : begin_rest)();
}

bool python_sampler_is_resting(void)
{
    return is_resting;
}

void python_sampler_start(double samples_per_second)
{
    enabled = true;
    restart(samples_per_second);
    if (!installed)
        install();
    installed = true;
    end_rest();
}

void python_sampler_stop(void)
{
    enabled = false;
    countdown = INT64_MAX;
}

void python_sampler_adapt(void)
{
    if (!live_samples_try_lock())
        return;
    if (enabled && !is_testing_hooks && sample_rate_adapt_if_quiet(&rate))
        draw_countdown();
    live_samples_unlock();
}

void python_sampler_hurry(void)
{
    end_rest();
    restart(rate.per_second);
}

static void set_testing_hooks(bool is_on)
{
    if (live_samples_lock()) {
        is_testing_hooks = is_on;
        draw_countdown();
        live_samples_unlock();
    }
}

/* Whether allocations in `domain` still reach our hook. Another tool may have installed its hook over ours, and
 * only a test allocation shows whether that hook passes calls on. */
static bool is_hooked(PyMemAllocatorDomain domain, void *(*allocate)(size_t), void (*release)(void *))
{
    PyMemAllocatorEx current;
    PyMem_GetAllocator(domain, &current);
    if (current.malloc == object_malloc || current.malloc == memory_malloc)
        return true;
    set_testing_hooks(true);
    release(allocate(1));
    bool seen = *(volatile int64_t *)&countdown != INT64_MAX || !enabled;
    set_testing_hooks(false);
    return seen;
}

void python_sampler_repair(void)
{
    if (!enabled || is_resting)
        return;
    bool has_object = is_hooked(PYMEM_DOMAIN_OBJ, PyObject_Malloc, PyObject_Free);
    bool has_memory = is_hooked(PYMEM_DOMAIN_MEM, PyMem_Malloc, PyMem_Free);
    if ((has_object && has_memory) || !live_samples_lock())
        return;
    live_samples_drop_python(NO_LONGER_COUNTED);
    repairs++;
    live_samples_unlock();
    if (!has_object)
        object_install(PYMEM_DOMAIN_OBJ);
    if (!has_memory)
        memory_install(PYMEM_DOMAIN_MEM);
}

uint64_t python_sampler_interval(void)
{
    return enabled && !is_resting ? (uint64_t)rate.interval : 0;
}

uint64_t python_sampler_repair_count(void)
{
    return repairs;
}

uint64_t python_sampler_allocated_bytes(void)
{
    return allocated_bytes;
}

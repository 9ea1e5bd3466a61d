#include "sampling/python_sampler.h"

#include "probe/ticker.h"
#include "sampling/malloc_sampler.h"

/* pymalloc passes blocks over 512 bytes on to malloc, and the debug hooks add to a request. */
#define SERVED_BY_PYMALLOC 480

/* The raw domain is left to the native sampler, which sees it as malloc. */
static PyMemAllocatorEx wrapped_object, wrapped_memory;
static PyObjectArenaAllocator wrapped_arenas;

/* Bytes until the next sample. Interpreters with their own GIL race on it, which at worst moves a
 * sample; everything else is behind the lock. */
static int64_t countdown = INT64_MAX;

/* A larger request may reach malloc, where the native sampler must not count it again. */
static size_t largest_unseen = SIZE_MAX;

static Pacer pacer;
static bool installed, enabled, held;
static uint64_t repairs, allocated;

static void draw_countdown(void)
{
    countdown = enabled && !held ? pacer_draw(&pacer) : INT64_MAX;
}

/* Remember that `block` was picked.
 *
 * Called inside the allocator while the caller's object may be half built, so it must not allocate
 * or call Python. Without memory for its table the sampler switches off. */
static void record(void *block, size_t size)
{
    if (!samples_lock())
        return;
    int saved_errno = errno;
    if (enabled && block && size) {
        PyThreadState *thread = current_thread();
        StackId stack = stacks_from_thread(thread ? thread_frame(thread) : NULL, 0);
        float weight = sample_weight(size, pacer.interval);
        allocated += (uint64_t)weight;
        enabled = samples_add((Sample){block, size, weight, stack, false, false});
        pacer_count(&pacer);
    }
    draw_countdown();
    samples_unlock();
    ticker_resume();
    errno = saved_errno;
}

static inline bool is_ordinary(size_t size)
{
    countdown = (int64_t)((uint64_t)countdown - size);
    return LIKELY(countdown > 0 && size <= largest_unseen);
}

static inline void *finish(ShimThread *paused, void *block, size_t size)
{
    foreign_resume(paused);
    if (UNLIKELY(countdown <= 0))
        record(block, size);
    return block;
}

/* The hooks are installed with the wrapped allocator's own context, so the usual case is a
 * subtraction or a load, and a jump. */
#define DEFINE_HOOKS(domain)                                                                       \
    static __attribute__((noinline)) void *domain##_malloc_slowly(void *context, size_t size)      \
    {                                                                                              \
        ShimThread *paused = foreign_pause();                                                      \
        return finish(paused, wrapped_##domain.malloc(context, size), size);                       \
    }                                                                                              \
    static void *domain##_malloc(void *context, size_t size)                                       \
    {                                                                                              \
        if (is_ordinary(size))                                                                     \
            return wrapped_##domain.malloc(context, size);                                         \
        return domain##_malloc_slowly(context, size);                                              \
    }                                                                                              \
    static void *domain##_calloc(void *context, size_t count, size_t size)                         \
    {                                                                                              \
        if (is_ordinary(count * size))                                                             \
            return wrapped_##domain.calloc(context, count, size);                                  \
        ShimThread *paused = foreign_pause();                                                      \
        return finish(paused, wrapped_##domain.calloc(context, count, size), count * size);        \
    }                                                                                              \
    static void *domain##_realloc(void *context, void *block, size_t size)                         \
    {                                                                                              \
        if (may_be_python_sample(block))                                                           \
            samples_forget(block);                                                                 \
        if (is_ordinary(size) && !block)                                                           \
            return wrapped_##domain.realloc(context, block, size);                                 \
        ShimThread *paused = foreign_pause();                                                      \
        return finish(paused, wrapped_##domain.realloc(context, block, size), size);               \
    }                                                                                              \
    static __attribute__((noinline)) void domain##_free_slowly(void *context, void *block)         \
    {                                                                                              \
        samples_forget(block);                                                                     \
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

static void *allocate_arena(void *context, size_t size)
{
    ShimThread *paused = foreign_pause();
    void *arena = wrapped_arenas.alloc(context, size);
    foreign_resume(paused);
    return arena;
}

/* Under PYTHONMALLOC=malloc even the smallest request goes to malloc. */
static bool small_requests_reach_malloc(void)
{
    ShimThread *thread = foreign_pause();
    int64_t before = thread->countdown = INT32_MAX;
    PyObject_Free(PyObject_Malloc(1));
    bool seen = *(volatile int64_t *)&thread->countdown != before;
    thread->countdown = 0;
    foreign_resume(thread);
    return seen;
}

static void install(void)
{
    if (foreign_shim) {
        largest_unseen = small_requests_reach_malloc() ? 0 : SERVED_BY_PYMALLOC;
        PyObject_GetArenaAllocator(&wrapped_arenas);
        PyObject_SetArenaAllocator(&(PyObjectArenaAllocator){wrapped_arenas.ctx, allocate_arena, wrapped_arenas.free});
    }
    object_install(PYMEM_DOMAIN_OBJ);
    memory_install(PYMEM_DOMAIN_MEM);
}

static void restart(double samples_per_second)
{
    if (samples_lock()) {
        pacer_start(&pacer, samples_per_second);
        draw_countdown();
        samples_unlock();
    }
}

void sampler_start(double samples_per_second)
{
    enabled = true;
    restart(samples_per_second);
    if (!installed)
        install();
    installed = true;
}

void sampler_stop(void)
{
    enabled = false;
    countdown = INT64_MAX;
}

void sampler_adapt(void)
{
    if (!samples_try_lock())
        return;
    if (enabled && !held && pacer_wake(&pacer))
        draw_countdown();
    samples_unlock();
}

void sampler_hurry(void)
{
    restart(pacer.per_second);
}

static void hold_countdown(bool hold)
{
    if (samples_lock()) {
        held = hold;
        draw_countdown();
        samples_unlock();
    }
}

/* Another tool's hook may stand before ours, and only a trial shows whether it passes calls on. */
static bool is_hooked(PyMemAllocatorDomain domain, void *(*allocate)(size_t), void (*release)(void *))
{
    PyMemAllocatorEx current;
    PyMem_GetAllocator(domain, &current);
    if (current.malloc == object_malloc || current.malloc == memory_malloc)
        return true;
    hold_countdown(true);
    release(allocate(1));
    bool seen = *(volatile int64_t *)&countdown != INT64_MAX || !enabled;
    hold_countdown(false);
    return seen;
}

void sampler_repair(void)
{
    if (!enabled)
        return;
    bool has_object = is_hooked(PYMEM_DOMAIN_OBJ, PyObject_Malloc, PyObject_Free);
    bool has_memory = is_hooked(PYMEM_DOMAIN_MEM, PyMem_Malloc, PyMem_Free);
    if ((has_object && has_memory) || !samples_lock())
        return;
    samples_drop_python();
    repairs++;
    samples_unlock();
    if (!has_object)
        object_install(PYMEM_DOMAIN_OBJ);
    if (!has_memory)
        memory_install(PYMEM_DOMAIN_MEM);
}

uint64_t sampler_interval(void)
{
    return enabled ? (uint64_t)pacer.interval : 0;
}

uint64_t sampler_repairs(void)
{
    return repairs;
}

uint64_t sampler_allocated_bytes(void)
{
    return allocated;
}

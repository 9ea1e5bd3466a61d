#include "sampling/malloc_sampler.h"

#include "sampling/libraries.h"
#include "sampling/resources.h"

#include <dlfcn.h>
#include <signal.h>
#include <sys/syscall.h>

Shim *foreign_shim;

static Pacer pacer;
static bool enabled, sees_malloc;
static uint64_t blocked_from_the_start;

StackId foreign_stack(Caller caller)
{
    if (!enabled || is_finalizing())
        return 0;
    uint32_t library = caller.address ? libraries_find(caller) : 0;
    /* Only this thread changes its own frames, and it is here. */
    PyThreadState *thread = PyGILState_GetThisThreadState();
    Frame *frame = thread ? complete_frame(thread_frame(thread)) : NULL;
    if (frame)
        return stacks_from_thread(frame, library);
    return stacks_from_origin(foreign_shim ? foreign_shim->thread()->origin : 0, library);
}

static uint64_t blocked_signals(void)
{
    uint64_t mask = 0;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &mask, sizeof mask);
    return mask;
}

/* Faults are left out. faulthandler asks for SA_NODEFER on them, and they do not come from the code
 * that links frames. */
static bool some_handler_blocks_nothing(void)
{
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        bool is_fault = number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL || number == SIGABRT;
        if (!is_fault && sigaction(number, NULL, &action) == 0 && (action.sa_flags & SA_NODEFER))
            return true;
    }
    return false;
}

/* Only a thread that has the GIL links frames, and Python releases that around its own calls. A handler
 * runs with its signal blocked, unless it was installed with SA_NODEFER. */
static bool may_have_interrupted_python(void)
{
    PyThreadState *running = current_thread();
    if (!running || running != PyGILState_GetThisThreadState())
        return false;
    return (blocked_signals() & ~blocked_from_the_start) || some_handler_blocks_nothing();
}

StackId foreign_stack_unless_in_handler(Caller caller)
{
    if (enabled && may_have_interrupted_python())
        return stacks_from_origin(foreign_shim->thread()->origin, caller.address ? libraries_find(caller) : 0);
    return foreign_stack(caller);
}

void foreign_record_next(uint32_t count)
{
    ShimThread *thread = foreign_shim->thread();
    thread->certain = count;
    thread->countdown = 0;
}

void foreign_avoid_malloc(bool is_on)
{
    if (foreign_shim) {
        foreign_shim->thread()->avoids_malloc = is_on;
        foreign_shim->thread()->countdown = 0;
    }
}

static void picked(ShimThread *thread, const void *block, size_t size, Caller caller)
{
    bool is_certain = size >= LARGE_BLOCK || thread->certain;
    if (is_certain && thread->paused && thread->countdown > 0)
        return;
    if (!samples_lock()) {
        thread->countdown = 1;
        return;
    }
    if (enabled && block && size && !thread->paused && (is_certain || thread->interval)) {
        float weight = is_certain ? (float)size : sample_weight(size, thread->interval);
        enabled = samples_add((Sample){block, size, weight, foreign_stack(caller), true, false});
    }
    /* Blocks that are recorded whatever the interval have no say in it. */
    if (is_certain)
        pacer_wake(&pacer);
    else
        pacer_count(&pacer);
    thread->certain -= thread->certain > 0;
    thread->countdown = thread->certain ? 0 : pacer_draw(&pacer);
    thread->interval = (float)pacer.interval;
    samples_unlock();
}

static const ShimHooks HOOKS = {
    picked, samples_forget, resources_mapped, resources_unmapping,
    resources_opened, resources_spawning, resources_starting_thread, resources_thread_failed,
};

/* An allocator that was preloaded before the shim, or linked into the program, hides malloc. */
static bool malloc_comes_through(Shim *shim)
{
    ShimThread *thread = shim->thread();
    thread->countdown = INT32_MAX;
    void *volatile block = malloc(1);
    free(block);
    bool seen = *(volatile int64_t *)&thread->countdown != INT32_MAX;
    thread->countdown = 0;
    return seen;
}

void foreign_init(void)
{
    Shim *(*find)(void) = (Shim * (*)(void)) dlsym(RTLD_DEFAULT, "stanch_shim");
    dlerror();
    Shim *shim = find ? find() : NULL;
    if (shim && shim->version == SHIM_VERSION && resources_init() && libraries_init()) {
        foreign_shim = shim;
        blocked_from_the_start = blocked_signals();
        native_filter = shim->filter;
        sees_malloc = malloc_comes_through(shim);
    }
}

void foreign_start(double samples_per_second)
{
    if (!foreign_shim || !samples_lock())
        return;
    pacer_start(&pacer, samples_per_second);
    enabled = true;
    foreign_shim->hooks = &HOOKS;
    foreign_shim->thread()->countdown = 0;
    foreign_shim->thread()->interval = 0;
    samples_unlock();
}

void foreign_stop(void)
{
    bool locked = samples_lock();
    enabled = false;
    if (foreign_shim)
        foreign_shim->hooks = NULL;
    if (locked)
        samples_unlock();
}

void foreign_forked(void)
{
    enabled = false;
    resources_forget_other_threads();
}

uint64_t foreign_interval(void)
{
    return enabled && sees_malloc ? (uint64_t)pacer.interval : 0;
}

#include "sampling/malloc_sampler.h"

#include "peaks/recorder.h"
#include "probe/control.h"
#include "probe/interpreter.h"
#include "probe/ticker.h"
#include "sampling/libraries.h"
#include "sampling/python_sampler.h"
#include "sampling/resources.h"
#include "sampling/unwind.h"
#include "target/frames.h"

#include <dlfcn.h>
#include <signal.h>
#include <sys/syscall.h>

/* How many blocks to record after a descriptor is opened. One is not enough: a library may first add to a table
 * that all its handles share, as SQLite does, and the owner of that block may be any of them. */
#define BLOCKS_AFTER_OPENING 4

Shim *preloaded_shim;

static SampleRate rate;
static bool enabled, sees_malloc;
static uint64_t initially_blocked_signals;

static NativeCalls find_calls(Caller caller, NativeDetail detail)
{
    NativeCalls calls = {0};
    if (detail == WITH_NATIVE_FRAMES)
        unwind_calls(caller, &calls);
    if (!calls.library && caller.address)
        calls.library = libraries_find(caller);
    /* While the Python sampler rests, the interpreter's blocks are Python's objects, and no native memory. */
    if (python_sampler_is_resting() && calls.library == libraries_find((Caller){(const void *)PyMem_Malloc, NULL}))
        calls.library = 0;
    return calls;
}

StackId native_call_stack(Caller caller, NativeDetail detail)
{
    if (!enabled || is_finalizing())
        return 0;
    /* The frames are safe to read without the GIL: only this thread changes them, and it is busy here. */
    Address thread = (Address)PyGILState_GetThisThreadState();
    Address frame = thread ? complete_frame(&this_python, thread_frame(&this_python, thread)) : 0;
    /* A large library's initializers allocate from so many places that they would use up the room for frames. */
    bool is_loading = frame && stacks_is_import(&this_python, frame);
    NativeCalls calls = find_calls(caller, is_loading ? LIBRARY_ONLY : detail);
    if (frame)
        return stacks_from_thread(&this_python, frame, &calls);
    return stacks_from_origin(preloaded_shim ? preloaded_shim->thread()->origin : 0, &calls);
}

static uint64_t blocked_signals(void)
{
    uint64_t mask = 0;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &mask, sizeof mask);
    return mask;
}

/* Fault signals such as SIGSEGV are skipped. faulthandler always sets SA_NODEFER for them, and they cannot arrive
 * while the interpreter links a frame, because that code does not fault. */
static bool some_handler_has_nodefer(void)
{
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        bool is_fault =
            number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL || number == SIGABRT;
        if (!is_fault && sigaction(number, NULL, &action) == 0 && (action.sa_flags & SA_NODEFER))
            return true;
    }
    return false;
}

/* Only a thread that holds the GIL links frames, and Python releases the GIL around most of its own system
 * calls. A running handler has its signal blocked, unless it was installed with SA_NODEFER. */
bool may_have_interrupted_python(void)
{
    PyThreadState *running = current_thread();
    if (!running || running != PyGILState_GetThisThreadState())
        return false;
    return (blocked_signals() & ~initially_blocked_signals) || some_handler_has_nodefer();
}

StackId native_call_stack_signal_safe(Caller caller, NativeDetail detail)
{
    if (!enabled || !may_have_interrupted_python())
        return native_call_stack(caller, detail);
    NativeCalls calls = find_calls(caller, detail);
    return stacks_from_origin(preloaded_shim->thread()->origin, &calls);
}

void malloc_sampler_record_handle(Caller opener)
{
    if (!libraries_is_outside_libc(opener))
        return;
    ShimThread *thread = preloaded_shim->thread();
    thread->certain = BLOCKS_AFTER_OPENING;
    thread->countdown = 0;
}

void malloc_sampler_avoid_malloc(bool is_on)
{
    if (preloaded_shim) {
        preloaded_shim->thread()->avoids_malloc = is_on;
        preloaded_shim->thread()->countdown = 0;
    }
}

/* The shim's hook for a block that is large, or that ran the thread's countdown out. Records the block, and
 * draws the next countdown. */
static void picked(ShimThread *thread, const void *block, size_t size, Caller caller)
{
    bool is_certain = size >= LARGE_BLOCK || thread->certain;
    if (is_certain && thread->paused && thread->countdown > 0)
        return;
    if (!live_samples_lock()) {
        thread->countdown = 1;
        return;
    }
    /* A thread's first block ends a countdown that was never drawn. Draw it now, to give that block its chance. */
    if (enabled && !thread->interval && (uint64_t)sample_rate_draw(&rate) <= size)
        thread->interval = (float)rate.interval;
    if (enabled && block && size && !thread->paused && (is_certain || thread->interval)) {
        float weight = is_certain ? (float)size : sample_weight(size, thread->interval);
        uint32_t strand = strand_of(is_finalizing() ? 0 : (Address)PyGILState_GetThisThreadState());
        enabled = live_samples_add((Sample){block, size, strand, thread->is_resizing, .weight = weight,
                                            .stack = native_call_stack(caller, WITH_NATIVE_FRAMES), .is_native = true});
        recorder_note_rise();
    } else if (enabled && !block && size && !thread->paused) {
        recorder_note_refusal(size, native_call_stack(caller, WITH_NATIVE_FRAMES));
    }
    /* Blocks that are recorded regardless of the interval do not count against the budget. */
    if (is_certain)
        sample_rate_adapt_if_quiet(&rate);
    else
        sample_rate_count(&rate);
    thread->certain -= thread->certain > 0;
    thread->countdown = thread->certain ? 0 : sample_rate_draw(&rate);
    thread->interval = (float)rate.interval;
    /* A worker that stays in C code allocates nothing from Python, so the ticker has to be started from here. */
    bool may_resume = enabled && !thread->paused && ticker_is_suspended() && libraries_is_outside_libc(caller);
    live_samples_unlock();
    if (may_resume)
        ticker_resume();
}

static const ShimHooks HOOKS = {
    picked, live_samples_forget, resources_mapped, resources_unmapping,
    resources_opened, resources_spawning, resources_starting_thread, resources_thread_failed,
    tmpfs_files_naming, tmpfs_files_named,
};

/* Test whether malloc reaches the shim. An allocator that is preloaded first, or linked into the program, hides
 * it. */
static bool shim_sees_malloc(Shim *shim)
{
    ShimThread *thread = shim->thread();
    thread->countdown = INT32_MAX;
    void *volatile block = malloc(1);
    free(block);
    bool seen = *(volatile int64_t *)&thread->countdown != INT32_MAX;
    thread->countdown = 0;
    return seen;
}

void malloc_sampler_init(void)
{
    Shim *(*find)(void) = (Shim * (*)(void)) dlsym(RTLD_DEFAULT, "stanch_shim");
    dlerror();
    Shim *shim = find ? find() : NULL;
    if (shim && shim->version == SHIM_VERSION && resources_init() && libraries_init()) {
        preloaded_shim = shim;
        initially_blocked_signals = blocked_signals();
        native_filter = &shim->filter;
        sees_malloc = shim_sees_malloc(shim);
        unwind_init();
    }
}

void malloc_sampler_start(double samples_per_second)
{
    if (!preloaded_shim || !live_samples_lock())
        return;
    sample_rate_start(&rate, samples_per_second);
    enabled = true;
    preloaded_shim->hooks = &HOOKS;
    preloaded_shim->thread()->countdown = 0;
    preloaded_shim->thread()->interval = 0;
    live_samples_unlock();
}

void malloc_sampler_stop(void)
{
    bool locked = live_samples_lock();
    enabled = false;
    if (preloaded_shim)
        preloaded_shim->hooks = NULL;
    if (locked)
        live_samples_unlock();
}

void malloc_sampler_after_fork(void)
{
    enabled = false;
    resources_after_fork();
}

uint64_t malloc_sampler_interval(void)
{
    return enabled && sees_malloc ? (uint64_t)rate.interval : 0;
}

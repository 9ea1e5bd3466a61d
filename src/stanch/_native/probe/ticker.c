#include "common/python_api.h"

#include "probe/ticker.h"

#include "probe/capture.h"
#include "probe/control.h"
#include "probe/seccomp.h"
#include "sampling/malloc_sampler.h"
#include "sampling/python_sampler.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

#define STACK_BYTES (1u << 20)
#define HURRIED_TICK_NS 2000000
#define HURRIED_TICKS_FOR_NS 250000000u
#define FAST_TICK_NS 20000000
#define SLOW_TICK_NS 100000000
#define FAST_TICKS_FOR_NS 30000000000u
#define AFTER_FORK_NS 20000000u
#define LONGEST_FORK_NS 5000000000u
#define UNIT_GRACE_NS 2000000000u
#define NEW_CHILD_DELAY_NS 300000000u
#define WAIT_STEP_NS 100000
#define LONGEST_WAIT_STEPS 2000

/* The probe switches off after this many ticks without a heartbeat from the launcher. The limit is
 * not in seconds, because the clock runs on while a container is frozen with its launcher. */
#define SILENT_TICKS_ALLOWED 3000

enum { OFF, RUNNING, CHANGING, SUSPENDED };

static _Atomic int state = OFF;
static _Atomic uint64_t resume_at_ns, hurry_until_ns;
static _Atomic bool must_stop;
static pthread_t thread;
static sem_t bell;
static uint64_t first_start_ns;
static bool ran_before_fork;

/* Returns true when asked to stop. */
static bool sleep_one_tick(void)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    uint64_t now = now_ns();
    /* A launcher that holds the sampler back is in no hurry for checkpoints either. */
    bool is_eager = now - first_start_ns < FAST_TICKS_FOR_NS && !control->sample_rate;
    long usual_ns = is_eager ? FAST_TICK_NS : SLOW_TICK_NS;
    until.tv_nsec += now < hurry_until_ns ? HURRIED_TICK_NS : usual_ns;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    sem_timedwait(&bell, &until);
    return must_stop;
}

static void *tick(UNUSED void *argument)
{
    malloc_sampler_avoid_malloc(true);
    /* Keep one thread state for the thread's whole life. Making a state calls the raw allocator
     * without the GIL, which crashes if the program stops tracemalloc just then. */
    PyGILState_STATE gil = PyGILState_Ensure();
    PyThreadState *own = PyEval_SaveThread();
    int64_t units = control->units;
    uint64_t last_unit_ns = units ? now_ns() : 0;
    int64_t beats = control->beats, silent_ticks = 0;
    while (!sleep_one_tick()) {
        silent_ticks = beats == control->beats ? silent_ticks + 1 : 0;
        beats = control->beats;
        if (silent_ticks > SILENT_TICKS_ALLOWED)
            control->probe_off = 1;
        if (control->probe_off) {
            python_sampler_stop();
            malloc_sampler_stop();
            capture_reap(true);
            break;
        }
        if (python_sampler_must_switch() && Py_IsInitialized()) {
            PyEval_RestoreThread(own);
            python_sampler_switch();
            PyEval_SaveThread();
        }
        python_sampler_adapt();
        capture_reap(false);
        if (units != control->units) {
            units = control->units;
            last_unit_ns = now_ns();
        }
        /* While units keep ending, leave the capture to the end of the next unit. The count of units
         * is exact there, and the unit's temporary objects are gone. */
        bool units_are_ending = last_unit_ns && now_ns() - last_unit_ns < UNIT_GRACE_NS;
        if (capture_is_due() && (!units_are_ending || capture_is_look()) && Py_IsInitialized()) {
            PyEval_RestoreThread(own);
            capture_begin();
            PyErr_Clear();
            PyEval_SaveThread();
        }
    }
    PyEval_RestoreThread(own);
    PyGILState_Release(gil);
    return NULL;
}

/* With a `stack_bytes` of 0, the stack has the default size. */
static int create_thread(size_t stack_bytes)
{
    pthread_attr_t options;
    pthread_attr_init(&options);
    if (stack_bytes)
        pthread_attr_setstacksize(&options, stack_bytes);
    int error = pthread_create(&thread, &options, tick, NULL);
    pthread_attr_destroy(&options);
    return error;
}

/* Take the right to start or end the thread. It is given back by setting `state`. */
static bool begin_change(int expected)
{
    return atomic_compare_exchange_strong(&state, &expected, CHANGING);
}

/* Call after begin_change(). */
static bool start(void)
{
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    must_stop = false;
    sem_init(&bell, 0, 0);
    int error = create_thread(STACK_BYTES);
    /* The libraries' thread-local data is taken from the stack, and may not fit in a small one. */
    if (error == EINVAL)
        error = create_thread(0);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (!error)
        pthread_setname_np(thread, "stanch");
    control->thread_error = error;
    state = error ? OFF : RUNNING;
    return !error;
}

/* End the thread, and return whether it was running. If another thread is just starting it, wait for that. */
static bool end_as(int next)
{
    for (int waits = 0; state == CHANGING && waits < LONGEST_WAIT_STEPS; waits++)
        sleep_briefly(WAIT_STEP_NS);
    if (!begin_change(RUNNING))
        return false;
    clockid_t cpu_clock;
    bool can_ask = !seccomp_was_seen() && pthread_getcpuclockid(thread, &cpu_clock) == 0;
    must_stop = true;
    sem_post(&bell);
    pthread_join(thread, NULL);
    /* pthread_join() returns just before the kernel stops counting the thread. Its clock lasts until then. */
    int waits = 0;
    do
        sleep_briefly(WAIT_STEP_NS);
    while (can_ask && ++waits < LONGEST_WAIT_STEPS && clock_gettime(cpu_clock, &(struct timespec){0}) == 0);
    state = next;
    return true;
}

bool ticker_start(void)
{
    first_start_ns = now_ns();
    return begin_change(OFF) && start();
}

void ticker_start_soon(void)
{
    first_start_ns = now_ns();
    resume_at_ns = first_start_ns + NEW_CHILD_DELAY_NS;
    state = SUSPENDED;
}

void ticker_stop(void)
{
    resume_at_ns = UINT64_MAX;
    end_as(OFF);
    state = OFF;
}

void ticker_suspend(void)
{
    resume_at_ns = UINT64_MAX;
    ran_before_fork = end_as(SUSPENDED);
    resume_at_ns = now_ns() + LONGEST_FORK_NS;
}

void ticker_forked(void)
{
    resume_at_ns = now_ns() + AFTER_FORK_NS;
}

void ticker_fork_returned(void)
{
    /* Another thread may have begun a fork of its own meanwhile, which puts the time further off. */
    if (ran_before_fork && resume_at_ns <= now_ns() + AFTER_FORK_NS)
        resume_at_ns = 0;
    ticker_resume();
}

bool ticker_is_suspended(void)
{
    return state == SUSPENDED;
}

void ticker_resume(void)
{
    if (!UNLIKELY(state == SUSPENDED) || now_ns() <= resume_at_ns || !begin_change(SUSPENDED))
        return;
    if (now_ns() <= resume_at_ns) { /* another thread has just begun to fork or to exit */
        state = SUSPENDED;
    } else if (seccomp_has_new_filter_without_gil()) {
        control->thread_error = OUTCOME_UNKNOWN_FILTER;
        state = OFF;
    } else {
        start();
    }
}

void ticker_hurry(void)
{
    hurry_until_ns = now_ns() + HURRIED_TICKS_FOR_NS;
    if (state == RUNNING)
        sem_post(&bell);
}

void ticker_forget(void)
{
    ran_before_fork = false;
    state = OFF;
}

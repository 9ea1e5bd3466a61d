#include "probe/capture.h"

#include "common/scratch_wipe.h"
#include "heap/clone.h"
#include "peaks/recorder.h"
#include "probe/control.h"
#include "probe/interpreter.h"
#include "probe/seccomp.h"
#include "probe/shared_pages.h"
#include "sampling/malloc_sampler.h"
#include "sampling/python_sampler.h"
#include "target/objects.h"
#include "target/strings.h"

#include <sched.h>
#include <signal.h>
#include <sys/wait.h>

/* A capture in place runs on the waiting thread's stack, this far below the frame that starts it. */
#define STACK_GAP 4096

static char partial_path[PATH_MAX], final_path[PATH_MAX];
static _Atomic pid_t child;
static uint64_t attached_ns, began_ns;
static bool is_under_valgrind; /* which ends the program at a kind of clone() that it does not know */
static FrameHistory *frame_history;
static PyThreadState *newest_thread;
static PyObject *torch_reader; /* a Python function, or NULL once a call of it has failed */

/* The result of a capture in place, which it writes into the memory that it shares with the program. */
static volatile struct {
    bool has_ended, is_tidy;
    int outcome;
} in_place;

bool capture_init(PyObject *read_torch_counters)
{
    const char *preloaded = getenv("LD_PRELOAD");
    is_under_valgrind = preloaded && strstr(preloaded, "/vgpreload_core-");
    torch_reader = new_reference(read_torch_counters);
    frame_history_renew(&frame_history);
    return frame_history;
}

void capture_reset(void)
{
    frame_history_renew(&frame_history);
    child = 0;
    attached_ns = now_ns();
}

bool capture_is_due(void)
{
    if (!control || control->requested <= control->started || control->probe_off)
        return false;
    int64_t now = (int64_t)now_ns();
    control->waiting_ns = now;
    return now < control->permit_until_ns;
}

bool capture_is_look(void)
{
    return control->look == control->requested;
}

static bool has_close_range(void)
{
#ifdef SYS_close_range
    return syscall(SYS_close_range, ~0u, ~0u, 0) == 0;
#else
    return false;
#endif
}

static void report(int outcome)
{
    control->outcome = outcome;
    control->capture_ns = (int64_t)(now_ns() - began_ns);
    control->finished = control->started;
}

static void report_death(int status)
{
    unlink(partial_path);
    report(WIFSIGNALED(status) ? -WTERMSIG(status) : ECHILD);
}

static void note_pause(void)
{
    control->pause_ns = (int64_t)(now_ns() - began_ns);
}

static pid_t wait_for(pid_t pid, int *status, int options)
{
    pid_t ended;
    do
        ended = waitpid(pid, status, (int)__WCLONE | options);
    while (ended < 0 && errno == EINTR);
    return ended;
}

static void end_copy(int outcome, UNUSED bool is_tidy)
{
    report(outcome);
}

/* Capture in a copy of the program. Unlike fork(), a bare clone runs no library's fork handlers. The
 * copy has no exit signal, so the program gets no SIGCHLD and its wait() does not see the copy. */
static void start_copy(CloneRequest *request, int flags)
{
    request->capture.ending = end_copy;
    long pid = syscall(SYS_clone, flags, 0, 0, 0, 0);
    if (pid == 0)
        clone_main(request);
    note_pause();
    if (pid < 0)
        report(OUTCOME_CLONE_REFUSED + errno);
    else
        child = (pid_t)pid;
}

static void end_in_place(int outcome, bool is_tidy)
{
    in_place.outcome = outcome;
    in_place.is_tidy = is_tidy;
    in_place.has_ended = true;
}

/* Capture in the program's own memory, while this thread waits. No page is copied, not even when a
 * thread writes without the GIL. The capture is still a separate process, so that it has its own
 * signal handlers and descriptors. */
static __attribute__((noinline)) void run_in_place(CloneRequest *request, int flags)
{
    request->capture.ending = end_in_place;
    in_place.has_ended = in_place.is_tidy = false;
    live_samples_lend();
    void *stack = (void *)(((uintptr_t)__builtin_frame_address(0) - STACK_GAP) & ~(uintptr_t)63);
    pid_t pid = clone(clone_main, stack, flags | CLONE_VM | CLONE_VFORK, request);
    int status = 0;
    if (pid < 0)
        end_in_place(OUTCOME_CLONE_REFUSED + errno, true);
    else
        wait_for(pid, &status, 0);
    scratch_wipe();
    live_samples_take_back(in_place.is_tidy);
    note_pause();
    if (in_place.has_ended)
        report(in_place.outcome);
    else
        report_death(status);
}

/* Read torch's GPU counters before the clone, because a forked process must not touch CUDA. This is the
 * only Python code that the probe's thread runs, and only if the program has started CUDA itself. */
static void read_torch_counters(CaptureStart *start)
{
    const Target *target = &this_python;
    Address cuda = torch_reader ? dict_lookup(target, target->interpreter.modules, "torch.cuda") : 0;
    if (dict_lookup(target, module_dict(target, cuda), "_initialized") != (Address)Py_True)
        return;
    malloc_sampler_avoid_malloc(false);
    *collecting_flag() = 1; /* blocks collections, which would run finalizers on this thread */
    PyObject *counters = PyObject_CallFunctionObjArgs(torch_reader, (PyObject *)cuda, NULL);
    *collecting_flag() = 0;
    if (!counters || !PyArg_ParseTuple(counters, "LL", &start->torch_allocated_bytes, &start->torch_reserved_bytes)) {
        /* Keep an exception such as KeyboardInterrupt: a signal's handler raised it for the program. */
        if (PyErr_ExceptionMatches(PyExc_Exception))
            PyErr_Clear();
        torch_reader = NULL;
    }
    Py_DecRef(counters);
}

static void start_clone(CloneRequest *request)
{
    request->shares_descriptors = has_close_range();
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    if (live_samples_lock()) {
        shared_pages_measure();
        (request->is_in_place ? run_in_place : start_copy)(request, request->shares_descriptors ? CLONE_FILES : 0);
        shared_pages_release();
        live_samples_unlock();
    } else {
        report(EDEADLK);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

void capture_begin(void)
{
    if (!capture_is_due() || *collecting_flag() || (Address)PyInterpreterState_Get() != this_python.interpreter.address)
        return;
    capture_reap(false);
    if (child)
        return;
    began_ns = now_ns();
    uint64_t working_ns = began_ns - attached_ns - (uint64_t)control->idle_ns;
    CaptureStart start = {control->requested, control->units, working_ns, 0, -1, -1};
    CloneRequest request = {.capture = {start, partial_path, final_path, frame_history},
                            .target = &this_python,
                            .is_in_place = control->in_place};
    control->was_in_place = request.is_in_place;
    control->pause_ns = control->capture_cpu_ns = control->capture_bytes = 0;
    control->started = start.number;
    snprintf(final_path, sizeof final_path, "%.3071s/%08lld.checkpoint", control->folder, (long long)start.number);
    snprintf(partial_path, sizeof partial_path, "%.3071s/%08lld.partial", control->folder, (long long)start.number);
    python_sampler_repair();
    recorder_look();
    read_torch_counters(&request.capture.start);
    newest_thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
    this_python.interpreter.thread_list = (Address)&newest_thread;
    if (seccomp_filters() > control->known_filters)
        report(OUTCOME_UNKNOWN_FILTER);
    else if (is_under_valgrind)
        report(OUTCOME_CLONE_REFUSED + ENOSYS);
    else
        start_clone(&request);
}

void capture_reap(bool wait)
{
    /* `child` is -1 while a thread waits for it, so that two threads never wait for the same PID. */
    pid_t pid = child;
    if (pid <= 0 || !control || !atomic_compare_exchange_strong(&child, &pid, -1))
        return;
    int status = 0;
    pid_t ended = wait_for(pid, &status, wait ? 0 : WNOHANG);
    if (ended && control->finished != control->started)
        report_death(status);
    child = ended ? 0 : pid;
}

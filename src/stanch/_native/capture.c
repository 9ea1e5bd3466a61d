#include "capture.h"

#include "control.h"
#include "foreign.h"
#include "frames.h"
#include "roots.h"
#include "sampler.h"
#include "text.h"
#include "writer.h"

#include <fcntl.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define FAULT_LIMIT 10000

static char partial_path[PATH_MAX], final_path[PATH_MAX];
static _Atomic pid_t child;
static uint64_t attached_ns, began_ns, faults;
static sigjmp_buf *recovery;
static bool has_own_descriptors = true; /* where close_range() is missing or forbidden */

void capture_reset(void)
{
#ifdef SYS_close_range
    has_own_descriptors = syscall(SYS_close_range, ~0u, ~0u, 0) != 0;
#endif
    frames_init();
    child = 0;
    attached_ns = now_ns();
}

static void report(int64_t outcome)
{
    control->outcome = outcome;
    control->capture_ns = (int64_t)(now_ns() - began_ns);
    control->finished = control->started;
}

_Noreturn void capture_abort(int error)
{
    unlink(partial_path);
    report(error);
    _exit(0);
}

static void on_fault(int number)
{
    if (recovery && ++faults < FAULT_LIMIT)
        siglongjmp(*recovery, 1);
    capture_abort(-number);
}

static void on_watchdog(int Py_UNUSED(number))
{
    capture_abort(ETIMEDOUT);
}

bool capture_guarded(void (*step)(void))
{
    sigjmp_buf here, *outer = recovery;
    if (sigsetjmp(here, 0)) {
        recovery = outer;
        return false;
    }
    recovery = &here;
    step();
    recovery = outer;
    return true;
}

uint64_t capture_faults(void)
{
    return faults;
}

void capture_forgive_faults(uint64_t back_to)
{
    faults = back_to;
}

static void handle(int number, void (*handler)(int))
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_NODEFER}, NULL);
    sigprocmask(SIG_UNBLOCK, &one, NULL);
}

/* A copy of a socket or pipe would keep its other end from seeing the host close it. So the clone
 * shares the host's table, and leaves it here for an empty one. */
static void close_descriptors(void)
{
#ifdef SYS_close_range
    if (syscall(SYS_close_range, 0, ~0u, 2 /* CLOSE_RANGE_UNSHARE */) == 0)
        return;
#endif
    if (!has_own_descriptors)
        capture_abort(errno);
    struct rlimit limit = {.rlim_cur = 1024};
    getrlimit(RLIMIT_NOFILE, &limit);
    for (rlim_t descriptor = 0; descriptor < limit.rlim_cur && descriptor < 1 << 20; descriptor++)
        close((int)descriptor);
}

/* Resident memory that no file backs: the part that a leak makes grow. */
static uint64_t anonymous_bytes(void)
{
    char text[128] = "", *field;
    int descriptor = open("/proc/self/statm", O_RDONLY);
    if (descriptor < 0)
        return 0;
    ssize_t size = read(descriptor, text, sizeof text - 1);
    close(descriptor);
    if (size <= 0 || !(field = strchr(text, ' ')))
        return 0;
    uint64_t resident = strtoull(field, &field, 10), shared = strtoull(field, NULL, 10);
    return (resident - shared) * (uint64_t)getpagesize();
}

static void offer_self_to_oom_killer(void)
{
    int descriptor = open("/proc/self/oom_score_adj", O_WRONLY);
    if (descriptor >= 0) {
        ssize_t ignored = write(descriptor, "1000", 4);
        (void)ignored;
        close(descriptor);
    }
}

/* The whole life of the capture process. It starts with every signal blocked, never calls malloc
 * or Python, changes no reference count, and never returns. */
static _Noreturn void run_capture(Moment moment)
{
    if (foreign_shim)
        foreign_shim->hooks = NULL;
    close_descriptors();
    handle(SIGSEGV, on_fault);
    handle(SIGBUS, on_fault);
    handle(SIGABRT, on_fault);
    handle(SIGALRM, on_watchdog);
    alarm((unsigned)control->watchdog_seconds);
    prctl(PR_SET_NAME, "stanch-capture");
    offer_self_to_oom_killer();
    if (control->niceness > 0)
        setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + (int)control->niceness);
    moment.resident_bytes = anonymous_bytes();

    roots_walk(moment.number);
    write_checkpoint(partial_path, &moment);
    if (rename(partial_path, final_path) < 0)
        capture_abort(errno);
    control->capture_bytes = (int64_t)(anonymous_bytes() - moment.resident_bytes);
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    control->capture_cpu_ns = used.tv_sec * 1000000000 + used.tv_nsec;
    report(0);
    _exit(0);
}

bool capture_is_due(void)
{
    return control && control->requested > control->started && control->goal >= 0;
}

/* A forked process must not touch CUDA, so these are read in the host. This is the one place where
 * our thread runs Python code, and only in a program that has started CUDA itself. */
static void read_torch_counters(Moment *moment)
{
    PyObject *cuda = host.read_torch_counters ? dict_lookup(host.modules, "torch.cuda") : NULL;
    if (!cuda || !PyModule_Check(cuda) || dict_lookup(PyModule_GetDict(cuda), "_initialized") != Py_True)
        return;
    host.collector->collecting = 1; /* or the user's finalizers could run on our thread */
    PyObject *counters = PyObject_CallOneArg(host.read_torch_counters, cuda);
    host.collector->collecting = 0;
    if (!counters || !PyArg_ParseTuple(counters, "LL", &moment->torch_allocated_bytes, &moment->torch_reserved_bytes)) {
        /* A signal's handler may have run inside the call; its exception is the program's. */
        if (PyErr_ExceptionMatches(PyExc_Exception))
            PyErr_Clear();
        Py_CLEAR(host.read_torch_counters);
    }
    Py_XDECREF(counters);
}

void capture_begin(void)
{
    if (!capture_is_due() || host.collector->collecting || PyInterpreterState_Get() != host.interpreter)
        return;
    capture_reap(false);
    if (child)
        return;
    began_ns = now_ns();
    Moment moment = {control->requested, control->units, began_ns - attached_ns - (uint64_t)control->idle_ns, 0, -1, -1};
    control->started = moment.number;
    snprintf(final_path, sizeof final_path, "%.3071s/%08lld.checkpoint", control->folder, (long long)moment.number);
    snprintf(partial_path, sizeof partial_path, "%.3071s/%08lld.partial", control->folder, (long long)moment.number);
    sampler_repair();
    read_torch_counters(&moment);

    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    bool locked = samples_lock();
    errno = EDEADLK;
    /* Unlike fork(), a bare clone runs no library's fork handlers. With no exit signal it sends no
     * SIGCHLD, and the host's wait() does not see it. */
    long pid = locked ? syscall(SYS_clone, has_own_descriptors ? 0 : CLONE_FILES, 0, 0, 0, 0) : -1;
    if (pid == 0)
        run_capture(moment);
    int error = errno;
    if (locked)
        samples_unlock();
    pthread_sigmask(SIG_SETMASK, &previous, NULL);

    control->pause_ns = (int64_t)(now_ns() - began_ns);
    if (pid < 0)
        report(error);
    else
        child = (pid_t)pid;
}

void capture_reap(bool wait)
{
    /* -1 marks the child as taken, so that two threads never wait for the same number. */
    pid_t pid = child, ended;
    if (pid <= 0 || !control || !atomic_compare_exchange_strong(&child, &pid, -1))
        return;
    int status = 0;
    do
        ended = waitpid(pid, &status, (int)__WCLONE | (wait ? 0 : WNOHANG));
    while (ended < 0 && errno == EINTR);
    if (ended && control->finished != control->started) {
        unlink(partial_path);
        report(WIFSIGNALED(status) ? -WTERMSIG(status) : ECHILD);
    }
    child = ended ? 0 : pid;
}

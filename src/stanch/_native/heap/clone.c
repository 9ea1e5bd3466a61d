#include "heap/clone.h"

#include "heap/roots.h"
#include "heap/scratch.h"
#include "probe/control.h"
#include "summary/writer.h"

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>

#define FAULT_LIMIT 10000
#define WATCH_INTERVAL_US 4000
#define HOLD_PATIENCE_NS 1000000000u

/* The walk touches about this much new memory between two looks of the watchdog. */
#define UNSEEN_BYTES (1 << 20)

static SCRATCH Assignment task;
static SCRATCH uint64_t deadline_ns, faults;
static SCRATCH int statm;
static SCRATCH sigjmp_buf *recovery, *inside_traverse;
static SCRATCH volatile sig_atomic_t is_measured, holds, pending_error;

bool clone_is_in_place(void)
{
    return task.is_in_place;
}

static _Noreturn void finish(int outcome, bool is_tidy)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    if (outcome)
        unlink(task.partial_path);
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    control->capture_cpu_ns = used.tv_sec * 1000000000 + used.tv_nsec;
    task.ending(outcome, is_tidy);
    _exit(0);
}

_Noreturn void clone_abort(int error)
{
    pending_error = error;
    if (inside_traverse)
        siglongjmp(*inside_traverse, 1);
    finish(error, true);
}

void clone_hold(void)
{
    holds++;
    atomic_signal_fence(memory_order_seq_cst);
}

void clone_release(void)
{
    atomic_signal_fence(memory_order_seq_cst);
    if (!--holds && pending_error)
        finish(pending_error, true);
}

/* Resident memory that no file backs: the part that a leak makes grow. */
static uint64_t anonymous_bytes(void)
{
    char text[128] = "", *field;
    if (pread(statm, text, sizeof text - 1, 0) <= 0 || !(field = strchr(text, ' ')))
        return 0;
    uint64_t resident = strtoull(field, &field, 10), shared = strtoull(field, NULL, 10);
    return (resident - shared) * (uint64_t)getpagesize();
}

/* In place, the process also grows and shrinks with the host's other threads. Counting the tables' own
 * pages is slower, so that is done only when the process has changed much since the last count. */
static int64_t table_bytes(void)
{
    static SCRATCH int64_t grown_at_count, counted;
    int64_t grown = is_measured ? (int64_t)(anonymous_bytes() - task.moment.resident_bytes) : 0;
    if (task.is_in_place && llabs(grown - grown_at_count) > UNSEEN_BYTES) {
        counted = (int64_t)scratch_resident_bytes();
        grown_at_count = grown;
    }
    return counted + grown - grown_at_count;
}

/* The outcome that ends the capture if it may not have `extra` more bytes, or else 0. */
static int shortage(size_t extra)
{
    int64_t taken = table_bytes() + (int64_t)extra, allowed = control->allowed_bytes;
    if (taken > control->capture_bytes)
        control->capture_bytes = taken;
    return allowed < 0 ? ECANCELED : taken + UNSEEN_BYTES > allowed ? OUTCOME_OVER_ALLOWANCE : 0;
}

void clone_require(size_t bytes)
{
    int error = bytes > UNSEEN_BYTES ? shortage(bytes) : 0;
    if (error)
        clone_abort(error);
}

static void on_watchdog(int Py_UNUSED(number))
{
    int saved_errno = errno;
    uint64_t now = now_ns();
    if (!pending_error)
        pending_error = now > deadline_ns ? ETIMEDOUT : shortage(0);
    if (pending_error && !holds)
        finish(pending_error, true);
    if (now > deadline_ns + HOLD_PATIENCE_NS)
        finish(ETIMEDOUT, false);
    errno = saved_errno;
}

static void on_fault(int number)
{
    if (!recovery || ++faults >= FAULT_LIMIT)
        clone_abort(-number);
    siglongjmp(*recovery, 1);
}

bool clone_guarded(void (*step)(void))
{
    sigjmp_buf here, *outer = recovery;
    int outer_holds = holds;
    if (sigsetjmp(here, 0)) {
        recovery = outer;
        holds = outer_holds;
        return false;
    }
    recovery = &here;
    step();
    recovery = outer;
    return true;
}

uint64_t clone_faults(void)
{
    return faults;
}

void clone_forgive_faults(uint64_t back_to)
{
    faults = back_to;
}

typedef struct {
    visitproc visit;
    void *argument;
} Visitor;

/* A fault or an abort comes back here, and the -1 then makes tp_traverse return. */
static int visit_without_leaving(PyObject *child, void *argument)
{
    const Visitor *visitor = argument;
    sigjmp_buf here, *outer_recovery = recovery, *outer_traverse = inside_traverse;
    int outer_holds = holds;
    volatile int result = -1;
    if (!pending_error && !sigsetjmp(here, 0)) {
        recovery = inside_traverse = &here;
        result = visitor->visit(child, visitor->argument);
    }
    recovery = outer_recovery;
    inside_traverse = outer_traverse;
    holds = outer_holds;
    return result;
}

void clone_traverse(traverseproc traverse, PyObject *object, visitproc visit, void *argument)
{
    if (task.is_in_place)
        UNINTERRUPTED(traverse(object, visit_without_leaving, &(Visitor){visit, argument}));
    else
        traverse(object, visit, argument);
}

static void handle(int number, void (*handler)(int), int flags)
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    sigprocmask(SIG_UNBLOCK, &one, NULL);
}

/* As the kernel lists them. opendir() would call malloc. */
typedef struct {
    uint64_t inode, offset;
    uint16_t size;
    uint8_t type;
    char name[];
} FolderEntry;

static void close_listed_descriptors(int listing)
{
    _Alignas(FolderEntry) char entries[4096];
    for (long size; (size = syscall(SYS_getdents64, listing, entries, sizeof entries)) > 0;)
        for (char *at = entries; at < entries + size; at += ((FolderEntry *)at)->size) {
            const char *name = ((FolderEntry *)at)->name;
            if (name[0] != '.' && atoi(name) != listing)
                close(atoi(name));
        }
    close(listing);
}

/* A copy of a socket or pipe would keep its other end from seeing the host close it. So the clone
 * shares the host's table where it can, and leaves it here for an empty one. */
static void close_descriptors(void)
{
#ifdef SYS_close_range
    if (task.shares_descriptors) {
        if (syscall(SYS_close_range, 0, ~0u, 2 /* CLOSE_RANGE_UNSHARE */) < 0)
            clone_abort(errno);
        return;
    }
#endif
    close(0); /* This makes room for the listing when the table is full. */
    int listing = open("/proc/self/fd", O_RDONLY | O_DIRECTORY);
    if (listing < 0)
        clone_abort(errno);
    close_listed_descriptors(listing);
}

/* This helps only where the kernel kills one process and not its whole cgroup. */
static void offer_self_to_oom_killer(void)
{
    int descriptor = open("/proc/self/oom_score_adj", O_WRONLY);
    if (descriptor >= 0) {
        ssize_t ignored = write(descriptor, "1000", 4);
        (void)ignored;
        close(descriptor);
    }
}

static void start_watchdog(void)
{
    struct timeval interval = {.tv_usec = WATCH_INTERVAL_US};
    deadline_ns = now_ns() + (uint64_t)control->watchdog_seconds * 1000000000u;
    handle(SIGALRM, on_watchdog, SA_RESTART);
    if (setitimer(ITIMER_REAL, &(struct itimerval){interval, interval}, NULL) < 0)
        clone_abort(errno);
}

_Noreturn int clone_main(void *assignment)
{
    static const int FAULTS[] = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE};
    task = *(const Assignment *)assignment;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(FAULTS); i++)
        handle(FAULTS[i], on_fault, SA_NODEFER);
    start_watchdog();
    close_descriptors();
    prctl(PR_SET_NAME, "stanch-capture");
    if (task.is_in_place) {
        /* It would otherwise keep all of a killed host's memory. The OOM score is the host's too. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    } else {
        offer_self_to_oom_killer();
        if (control->niceness > 0)
            setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + (int)control->niceness);
    }
    statm = open("/proc/self/statm", O_RDONLY);
    task.moment.resident_bytes = anonymous_bytes();
    is_measured = true;

    roots_walk(task.moment.number);
    write_checkpoint(task.partial_path, &task.moment);
    shortage(0);
    clone_hold();
    finish(rename(task.partial_path, task.final_path) < 0 ? errno : 0, true);
}

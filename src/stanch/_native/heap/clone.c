#include "heap/clone.h"

#include "heap/native/tmpfs_usage.h"
#include "heap/roots.h"
#include "heap/scratch.h"
#include "probe/control.h"
#include "summary/sharing.h"
#include "summary/writer.h"

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>

#define FAULT_LIMIT 10000
#define WATCH_INTERVAL_US 4000
#define LONGEST_DEFERRAL_NS 1000000000u

/* The walk touches about this much new memory between two checks by the watchdog. */
#define BYTES_PER_INTERVAL (1 << 20)

static SCRATCH CaptureRequest request;
static SCRATCH uint64_t deadline_ns, faults;
static SCRATCH int statm;
static SCRATCH sigjmp_buf *recovery, *inside_traverse;
static SCRATCH volatile sig_atomic_t is_measured, deferrals, pending_error;

bool clone_is_in_place(void)
{
    return request.is_in_place;
}

static _Noreturn void finish(int outcome, bool is_tidy)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    if (outcome)
        unlink(request.partial_path);
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    control->capture_cpu_ns = used.tv_sec * 1000000000 + used.tv_nsec;
    request.ending(outcome, is_tidy);
    _exit(0);
}

_Noreturn void clone_abort(int error)
{
    pending_error = error;
    if (inside_traverse)
        siglongjmp(*inside_traverse, 1);
    finish(error, true);
}

void clone_defer_watchdog(void)
{
    deferrals++;
    atomic_signal_fence(memory_order_seq_cst);
}

void clone_allow_watchdog(void)
{
    atomic_signal_fence(memory_order_seq_cst);
    if (!--deferrals && pending_error)
        finish(pending_error, true);
}

/* Return the resident memory that no file backs, which is the part that a leak makes grow. */
static uint64_t anonymous_bytes(void)
{
    char text[128] = "", *field;
    if (pread(statm, text, sizeof text - 1, 0) <= 0 || !(field = strchr(text, ' ')))
        return 0;
    uint64_t resident = strtoull(field, &field, 10), shared = strtoull(field, NULL, 10);
    return (resident - shared) * (uint64_t)getpagesize();
}

/* Estimate the memory that the capture's tables take, as the growth of the process since the capture began. In
 * place, the program's other threads change that figure too. Counting the tables' own pages is exact but slow,
 * so it is done only when the process has grown or shrunk much since the last count. */
static int64_t table_bytes(void)
{
    static SCRATCH int64_t grown_at_count, counted;
    int64_t grown = is_measured ? (int64_t)(anonymous_bytes() - request.start.resident_bytes) : 0;
    if (request.is_in_place && llabs(grown - grown_at_count) > BYTES_PER_INTERVAL) {
        counted = (int64_t)scratch_resident_bytes();
        grown_at_count = grown;
    }
    return counted + grown - grown_at_count;
}

/* Return 0 if the launcher allows the capture `extra` more bytes, or else the outcome to end it with. Also
 * records the capture's peak memory. */
static int check_allowance(size_t extra)
{
    int64_t taken = table_bytes() + (int64_t)extra, allowed = control->allowed_bytes;
    if (taken > control->capture_bytes)
        control->capture_bytes = taken;
    return allowed < 0 ? ECANCELED : taken + BYTES_PER_INTERVAL > allowed ? OUTCOME_OVER_ALLOWANCE : 0;
}

void clone_require_bytes(size_t bytes)
{
    int error = bytes > BYTES_PER_INTERVAL ? check_allowance(bytes) : 0;
    if (error)
        clone_abort(error);
}

static void on_watchdog(int Py_UNUSED(number))
{
    int saved_errno = errno;
    uint64_t now = now_ns();
    if (!pending_error)
        pending_error = now > deadline_ns ? ETIMEDOUT : check_allowance(0);
    if (pending_error && !deferrals)
        finish(pending_error, true);
    if (now > deadline_ns + LONGEST_DEFERRAL_NS)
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
    int outer_deferrals = deferrals;
    if (sigsetjmp(here, 0)) {
        recovery = outer;
        deferrals = outer_deferrals;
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

void clone_set_faults(uint64_t count)
{
    faults = count;
}

typedef struct {
    visitproc visit;
    void *argument;
} Visitor;

/* Call the real visitor, but catch a fault or an abort here instead of jumping out of tp_traverse. Returning -1
 * then makes tp_traverse return by itself. */
static int visit_guarded(PyObject *child, void *argument)
{
    const Visitor *visitor = argument;
    sigjmp_buf here, *outer_recovery = recovery, *outer_traverse = inside_traverse;
    int outer_deferrals = deferrals;
    volatile int result = -1;
    if (!pending_error && !sigsetjmp(here, 0)) {
        recovery = inside_traverse = &here;
        result = visitor->visit(child, visitor->argument);
    }
    recovery = outer_recovery;
    inside_traverse = outer_traverse;
    deferrals = outer_deferrals;
    return result;
}

void clone_traverse(traverseproc traverse, PyObject *object, visitproc visit, void *argument)
{
    if (request.is_in_place)
        UNINTERRUPTED(traverse(object, visit_guarded, &(Visitor){visit, argument}));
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

/* A directory entry as getdents64 returns it. opendir() cannot be used, because it calls malloc. */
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

/* Give up the program's descriptors. If this process kept a copy of a socket or pipe, the other end would not
 * see the program close it. With close_range(), this process starts out sharing the program's descriptor table,
 * and swaps it here for an empty one. Without, it has copies and closes them one by one. */
static void close_descriptors(void)
{
#ifdef SYS_close_range
    if (request.shares_descriptors) {
        if (syscall(SYS_close_range, 0, ~0u, 2 /* CLOSE_RANGE_UNSHARE */) < 0)
            clone_abort(errno);
        return;
    }
#endif
    close(0); /* frees a slot for the open() below, in case the table is full */
    int listing = open("/proc/self/fd", O_RDONLY | O_DIRECTORY);
    if (listing < 0)
        clone_abort(errno);
    close_listed_descriptors(listing);
}

/* Ask the kernel to kill this process first if memory runs out. That does not help where it kills a whole
 * cgroup. */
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

_Noreturn int clone_main(void *argument)
{
    static const int FAULTS[] = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE};
    request = *(const CaptureRequest *)argument;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(FAULTS); i++)
        handle(FAULTS[i], on_fault, SA_NODEFER);
    start_watchdog();
    tmpfs_usage_add_nameless();
    close_descriptors();
    prctl(PR_SET_NAME, "stanch-capture");
    if (request.is_in_place) {
        /* Die with the program, or this process would keep all of its memory alive. The OOM score is left alone,
         * because processes that share their memory also share that score. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    } else {
        offer_self_to_oom_killer();
        if (control->niceness > 0)
            setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + (int)control->niceness);
    }
    statm = open("/proc/self/statm", O_RDONLY);
    request.start.resident_bytes = anonymous_bytes();
    is_measured = true;

    tmpfs_usage_add_named();
    sharing_begin();
    roots_walk(request.start.number);
    write_checkpoint(request.partial_path, &request.start);
    check_allowance(0);
    clone_defer_watchdog();
    finish(rename(request.partial_path, request.final_path) < 0 ? errno : 0, true);
}

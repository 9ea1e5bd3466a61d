#include "heap/runtime/guard.h"

#include "common/scratch_wipe.h"
#include "probe/control.h"
#include "target/memory.h"

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>

#define SIGNAL_LIMIT 10000
#define WATCH_INTERVAL_US 4000
#define LONGEST_DEFERRAL_NS 1000000000u

/* The walk touches about this much new memory between two checks by the watchdog. */
#define BYTES_PER_INTERVAL (1 << 20)

static SCRATCH const char *unfinished_path;
static SCRATCH Ending on_ending;
static SCRATCH bool works_in_place;
static SCRATCH uint64_t deadline_ns, faults, signal_limit, first_resident_bytes;
static SCRATCH int statm;
static SCRATCH sigjmp_buf *recovery, *inside_traverse;
static SCRATCH volatile sig_atomic_t is_measured, deferrals, pending_error;

bool guard_is_in_place(void)
{
    return works_in_place;
}

static _Noreturn void finish(int outcome, bool is_tidy)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    if (outcome)
        unlink(unfinished_path);
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    control->capture_cpu_ns = used.tv_sec * 1000000000 + used.tv_nsec;
    on_ending(outcome, is_tidy);
    _exit(0);
}

_Noreturn void guard_abort(int error)
{
    pending_error = error;
    if (inside_traverse)
        siglongjmp(*inside_traverse, 1);
    finish(error, true);
}

void guard_defer_watchdog(void)
{
    deferrals++;
    atomic_signal_fence(memory_order_seq_cst);
}

void guard_allow_watchdog(void)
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

uint64_t guard_measure_memory(void)
{
    statm = open("/proc/self/statm", O_RDONLY);
    first_resident_bytes = anonymous_bytes();
    is_measured = true;
    return first_resident_bytes;
}

static size_t scratch_resident_bytes(void)
{
    size_t total = 0;
    for (volatile Pages *each = scratch_mappings; each != scratch_mappings + SCRATCH_MAPPING_LIMIT; each++)
        if (each->start)
            total += memory_resident_bytes(&OWN_MEMORY, (Address)each->start, (Address)each->start + each->size);
    return total;
}

/* Estimate the memory that the capture's tables take, as the growth of the process since the capture began. In
 * place, the program's other threads change that figure too. Counting the tables' own pages is exact but slow,
 * so it is done only when the process has grown or shrunk much since the last count. */
static int64_t table_bytes(void)
{
    static SCRATCH int64_t grown_at_count, counted;
    int64_t grown = is_measured ? (int64_t)(anonymous_bytes() - first_resident_bytes) : 0;
    if (works_in_place && llabs(grown - grown_at_count) > BYTES_PER_INTERVAL) {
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

void guard_require_bytes(size_t bytes)
{
    int error = bytes > BYTES_PER_INTERVAL ? check_allowance(bytes) : 0;
    if (error)
        guard_abort(error);
}

_Noreturn void guard_finish(const char *final_path)
{
    check_allowance(0);
    guard_defer_watchdog();
    finish(rename(unfinished_path, final_path) < 0 ? errno : 0, true);
}

static void on_watchdog(UNUSED int number)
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
    if (!recovery || ++faults >= signal_limit)
        guard_abort(-number);
    siglongjmp(*recovery, 1);
}

_Noreturn void guard_fail(void)
{
    if (!recovery)
        guard_abort(EFAULT);
    faults++;
    siglongjmp(*recovery, 1);
}

bool guard_run(void (*step)(void *), void *argument)
{
    sigjmp_buf here, *outer = recovery;
    int outer_deferrals = deferrals;
    if (sigsetjmp(here, 0)) {
        recovery = outer;
        deferrals = outer_deferrals;
        return false;
    }
    recovery = &here;
    step(argument);
    recovery = outer;
    return true;
}

typedef struct {
    size_t next, end;
    void (*step)(void *, size_t);
    void *argument;
} Loop;

static void continue_loop(void *argument)
{
    for (Loop *loop = argument; loop->next < loop->end;)
        loop->step(loop->argument, loop->next++);
}

void guard_each(size_t first, size_t end, void (*step)(void *, size_t), void *argument)
{
    Loop loop = {first, end, step, argument};
    while (!guard_run(continue_loop, &loop))
        continue;
}

uint64_t guard_faults(void)
{
    return faults;
}

void guard_set_faults(uint64_t count)
{
    faults = count;
}

typedef struct {
    Visitor visit;
    void *argument;
} GuardedVisitor;

/* Call the real visitor, but catch a fault or an abort here instead of jumping out of tp_traverse. Returning -1
 * then makes tp_traverse return by itself. */
static int visit_guarded(Address child, void *argument)
{
    const GuardedVisitor *visitor = argument;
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

void guard_traverse(Traverse traverse, Address object, Visitor visit, void *argument)
{
    if (works_in_place)
        UNINTERRUPTED(traverse(object, visit_guarded, &(GuardedVisitor){visit, argument}));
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

void guard_start(const char *partial_path, CaptureMode mode, Ending ending)
{
    static const int FAULTS[] = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE};
    unfinished_path = partial_path;
    works_in_place = mode == CAPTURE_IN_PLACE;
    /* From outside, no read of the target raises a signal. One would be a bug of ours, and must not be hidden. */
    signal_limit = mode == CAPTURE_OUTSIDE ? 0 : SIGNAL_LIMIT;
    on_ending = ending;
    for (size_t i = 0; i < LENGTH(FAULTS); i++)
        handle(FAULTS[i], on_fault, SA_NODEFER);
    struct timeval interval = {.tv_usec = WATCH_INTERVAL_US};
    deadline_ns = now_ns() + (uint64_t)control->watchdog_seconds * 1000000000u;
    handle(SIGALRM, on_watchdog, SA_RESTART);
    if (setitimer(ITIMER_REAL, &(struct itimerval){interval, interval}, NULL) < 0)
        guard_abort(errno);
}

#include "common/python_api.h"

#include "peaks/recorder.h"

#include "peaks/in_flight.h"
#include "peaks/parts.h"
#include "probe/seccomp.h"
#include "probe/ticker.h"
#include "sampling/malloc_sampler.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>

#define RECORD_VERSION 1
#define FIRST_STEP_BYTES (4 << 20)
#define SMALLEST_PEAK_BYTES (16 << 20)
#define SMALLEST_STEP_OF_CALL (4 << 10)
/* A step is at least this share of the rise so far, so that a rise of any size takes few records. */
#define STEPS_PER_RISE 32

static int64_t call_number;
static pid_t pid; /* kept here, so that writing a record takes no system call that sampling does not */
static bool has_peaked;
static uint64_t origin_hashes[ORIGIN_LIMIT];

static void begin_rise(Control *page)
{
    page->calm_ns = (int64_t)now_ns();
    page->calm_live_bytes = page->live_bytes = live_bytes;
}

void recorder_connect(void)
{
    if (!control || !live_samples_lock())
        return;
    call_number = 0;
    pid = getpid();
    has_peaked = false;
    memset(origin_hashes, 0, sizeof origin_hashes);
    begin_rise(control);
    control->recorded_bytes = live_bytes;
    control->step_bytes = FIRST_STEP_BYTES;
    control->save_above_bytes = control->ring_above_bytes = INT64_MAX;
    live_samples_unlock();
}

void recorder_begin_call(int64_t number)
{
    Control *page = control;
    if (!page || !live_samples_lock())
        return;
    call_number = number;
    begin_rise(page);
    page->recorded_bytes = live_bytes + page->recorded_need_bytes;
    page->step_bytes = SMALLEST_STEP_OF_CALL;
    live_samples_unlock();
}

static Rows begin_record(const Control *page, char *buffer, int64_t serial)
{
    Rows rows = rows_begin(buffer, RECORD_BYTES);
    rows_add(&rows, "record",
             NUMBERS(serial, RECORD_VERSION, pid, (int64_t)now_ns(), live_bytes, page->run_began_ns,
                     page->calm_ns, page->calm_live_bytes, page->calm_resident_bytes, page->room_bytes,
                     in_flight_count(), call_number, malloc_sampler_interval() != 0),
             NO_PLACES);
    return rows;
}

static size_t end_record(const Control *page, Rows *rows, int64_t serial)
{
    in_flight_add_rows(rows);
    parts_add_rows(rows, (uint64_t)page->calm_ns, in_flight_since_ns());
    return rows_end(rows, serial);
}

/* The two buffers take turns, so that a kill in the middle of one record leaves the last one whole. */
static size_t write_record(Control *page, bool with_threads)
{
    int64_t serial = page->record_serial + 1;
    Rows rows = begin_record(page, page->records[serial % 2], serial);
    if (with_threads)
        in_flight_add_threads(&rows);
    size_t size = end_record(page, &rows, serial);
    page->recorded_bytes = live_bytes;
    page->record_serial = serial;
    return size;
}

/* Copy the latest record into the recording, where it survives a kill that takes the launcher too. A mapping of
 * that file would be cheaper, but a full disk or a truncation would then kill the program with SIGBUS. */
static void save_record(const Control *page, size_t size)
{
    static int half;
    if (!is_allowed_file_size(RECORD_BYTES + size))
        return;
    long file = syscall(SYS_openat, AT_FDCWD, page->rise_path,
                        O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    if (file < 0)
        return;
    half ^= 1;
    syscall(SYS_pwrite64, file, page->records[page->record_serial % 2], size, (long)half * RECORD_BYTES);
    syscall(SYS_close, file);
}

/* The launcher wakes at SIGCHLD, which any other process would ignore by default. It withdraws its pid unless it
 * keeps renewing `ring_until_ns`, so that the signal cannot reach a process that has taken the pid over. */
static void ring(Control *page)
{
    page->ring_above_bytes = INT64_MAX;
    if (page->launcher_pid > 0 && (int64_t)now_ns() < page->ring_until_ns)
        kill((pid_t)page->launcher_pid, SIGCHLD);
    ticker_hurry();
}

bool recorder_is_due(void)
{
    const Control *page = control;
    return page && live_bytes >= page->record_floor_bytes &&
           live_bytes - page->recorded_bytes >=
               MAX(page->step_bytes, (live_bytes - page->calm_live_bytes) / STEPS_PER_RISE);
}

void recorder_note_rise(void)
{
    Control *page = control;
    if (!page)
        return;
    int64_t rise = live_bytes - page->calm_live_bytes;
    if (call_number && rise > page->need_bytes)
        page->need_bytes = rise;
    if (LIKELY(!recorder_is_due()))
        return;
    int saved_errno = errno;
    size_t size = write_record(page, false);
    has_peaked |= rise >= SMALLEST_PEAK_BYTES;
    if (call_number)
        page->recorded_need_bytes = rise;
    bool must_save = live_bytes >= page->save_above_bytes, must_ring = live_bytes >= page->ring_above_bytes;
    if ((must_save || must_ring) && !seccomp_may_have_new_filter()) {
        if (must_save)
            save_record(page, size);
        if (must_ring)
            ring(page);
    }
    errno = saved_errno;
}

void recorder_look(void)
{
    Control *page = control;
    if (!page || !page->run_began_ns || !live_samples_lock())
        return;
    /* After a fall, the latest record may be of a peak that the launcher has not read yet. */
    if (live_bytes > page->recorded_bytes - page->step_bytes)
        write_record(page, true);
    live_samples_unlock();
}

/* Only the first refusal is written until the launcher has read it. More tend to follow while the program handles
 * the MemoryError, and say less about its cause. */
void recorder_note_refusal(size_t size, StackId stack)
{
    Control *page = control;
    if (page && page->refusals == page->refusals_read) {
        int64_t serial = page->refusals + 1;
        Rows rows = begin_record(page, page->refusal, serial);
        rows_add(&rows, "refused", NUMBERS((int64_t)MIN(size, (size_t)INT64_MAX / 2)), PLACES(stack));
        end_record(page, &rows, serial);
        page->refusals = serial;
    }
    stacks_release(stack);
}

void recorder_note_origin(OriginKind kind, StackId stack)
{
    Control *page = control;
    if (!page || !stack)
        return;
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    int64_t boot_ns = now.tv_sec * 1000000000 + now.tv_nsec;
    uint64_t hash = stacks_get(stack)->hash + kind;
    size_t index = 0, oldest = 0;
    for (; index < ORIGIN_LIMIT && origin_hashes[index] != hash; index++)
        if (page->origins[index].last_ns < page->origins[oldest].last_ns)
            oldest = index;
    Origin *origin = &page->origins[index < ORIGIN_LIMIT ? index : oldest];
    if (index == ORIGIN_LIMIT) {
        origin_hashes[oldest] = hash;
        origin->last_ns = 0;
        origin->kind = kind;
        origin->first_ns = boot_ns;
        Rows rows = rows_begin(origin->text, sizeof origin->text);
        rows_add(&rows, "begin", NUMBERS(boot_ns), NO_PLACES);
        rows_add(&rows, "origin", NULL, 0, PLACES(stack));
        rows_end(&rows, boot_ns);
    }
    origin->last_ns = boot_ns;
}

void recorder_exit(void)
{
    if (!control || control->has_exited)
        return;
    if (has_peaked && live_samples_lock()) {
        struct rusage usage;
        if (!seccomp_may_have_new_filter() && getrusage(RUSAGE_SELF, &usage) == 0)
            control->most_resident_bytes = (int64_t)usage.ru_maxrss << 10;
        live_samples_unlock();
    }
    control->has_exited = 1;
}

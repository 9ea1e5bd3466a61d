#include "probe/shared_pages.h"

#include "common/pages.h"
#include "common/regions.h"

#include <fcntl.h>
#include <sys/syscall.h>

/* The bits of an entry of /proc/PID/pagemap. */
#define IS_PRESENT ((uint64_t)1 << 63)
#define IS_FILE ((uint64_t)1 << 61)
#define IS_EXCLUSIVE ((uint64_t)1 << 56)

#define ENTRIES_PER_READ 2048

/* The program waits while its pages are listed, so a process with more address space gets only the totals. */
#define MOST_PAGES ((uint64_t)1 << 22)

SharedPages shared_pages;

static bool is_forked, is_listed;
static long pagemap;
static uint64_t page_count, shared_count, private_count;
static Pages runs;

void shared_pages_after_fork(void)
{
    is_forked = true;
}

/* Use raw system calls: the shim wraps open(), and read() is a point of thread cancellation. */
static const char *read_text(const char *path)
{
    static char text[2048];
    long descriptor = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    long size = descriptor < 0 ? 0 : syscall(SYS_read, descriptor, text, sizeof text - 1);
    if (descriptor >= 0)
        syscall(SYS_close, descriptor);
    text[size > 0 ? size : 0] = '\0';
    return text;
}

static uint64_t bytes_after(const char *text, const char *name)
{
    const char *field = strstr(text, name);
    return field ? strtoull(field + strlen(name), NULL, 10) << 10 : 0;
}

static void count_region(const Region *region, UNUSED void *argument)
{
    page_count += region->is_private_data ? (region->end - region->start) / (uintptr_t)getpagesize() : 0;
}

static void add_shared(uint64_t page)
{
    SharedRun *last = shared_pages.run_count ? (SharedRun *)runs.start + shared_pages.run_count - 1 : NULL;
    shared_count++;
    if (last && page - last->first_page < 64)
        last->mask |= (uint64_t)1 << (page - last->first_page);
    else if ((is_listed &= pages_fit(&runs, (shared_pages.run_count + 1) * sizeof(SharedRun))))
        ((SharedRun *)runs.start)[shared_pages.run_count++] = (SharedRun){page, 1};
}

static void list_region(const Region *region, UNUSED void *argument)
{
    static uint64_t entries[ENTRIES_PER_READ];
    uint64_t page = region->start / (uintptr_t)getpagesize(), end = region->end / (uintptr_t)getpagesize();
    while (is_listed && region->is_private_data && page < end) {
        size_t wanted = MIN(end - page, ENTRIES_PER_READ) * sizeof *entries;
        long size = syscall(SYS_pread64, pagemap, entries, wanted, page * sizeof *entries);
        is_listed = size > 0;
        for (long i = 0; i < size / (long)sizeof *entries; i++, page++) {
            uint64_t state = entries[i] & (IS_PRESENT | IS_FILE | IS_EXCLUSIVE);
            private_count += state == (IS_PRESENT | IS_EXCLUSIVE);
            if (state == IS_PRESENT)
                add_shared(page);
        }
    }
}

/* A process that has changed its user may not open its own page map. */
static bool list_pages(void)
{
    page_count = shared_count = private_count = 0;
    regions_each(count_region, NULL);
    if (page_count > MOST_PAGES ||
        (pagemap = syscall(SYS_openat, AT_FDCWD, "/proc/self/pagemap", O_RDONLY | O_CLOEXEC)) < 0)
        return false;
    is_listed = true;
    regions_each(list_region, NULL);
    syscall(SYS_close, pagemap);
    if (!is_listed || !private_count)
        return false;
    /* Memory that was only ever read maps the kernel's page of zeros, which looks shared but is not resident. */
    uint64_t resident = bytes_after(read_text("/proc/self/status"), "\nRssAnon:");
    uint64_t private = private_count * (uint64_t)getpagesize(), shared = shared_count * (uint64_t)getpagesize();
    shared_pages.private_bytes = private;
    shared_pages.shared_bytes = resident ? MIN(shared, resident - MIN(private, resident)) : shared;
    shared_pages.runs = runs.start;
    return true;
}

/* The kernel's totals include written pages of files and of shared memory, so they are less exact. */
static bool read_totals(void)
{
    const char *text = read_text("/proc/self/smaps_rollup");
    uint64_t anonymous = bytes_after(text, "\nAnonymous:");
    uint64_t private = MIN(bytes_after(text, "\nPrivate_Dirty:"), anonymous);
    uint64_t shared = MIN(bytes_after(text, "\nShared_Dirty:"), anonymous);
    shared_pages = (SharedPages){.shared_bytes = shared, .private_bytes = private};
    return anonymous;
}

void shared_pages_measure(void)
{
    bool is_measured = is_forked && (list_pages() || read_totals());
    shared_pages.is_measured = is_measured;
}

void shared_pages_release(void)
{
    pages_free(runs.start, runs.size);
    runs = (Pages){0};
    shared_pages = (SharedPages){0};
}

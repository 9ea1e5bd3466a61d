#include "heap/clone.h"

#include "heap/native/tmpfs_usage.h"
#include "heap/walk/roots.h"
#include "probe/control.h"
#include "summary/writer.h"

#include <signal.h>
#include <sys/prctl.h>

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
static void close_descriptors(UNUSED bool are_shared)
{
#ifdef SYS_close_range
    if (are_shared) {
        if (syscall(SYS_close_range, 0, ~0u, 2 /* CLOSE_RANGE_UNSHARE */) < 0)
            guard_abort(errno);
        return;
    }
#endif
    close(0); /* frees a slot for the open() below, in case the table is full */
    int listing = open("/proc/self/fd", O_RDONLY | O_DIRECTORY);
    if (listing < 0)
        guard_abort(errno);
    close_listed_descriptors(listing);
}

_Noreturn int clone_main(void *argument)
{
    CloneRequest request = *(const CloneRequest *)argument;
    CaptureRequest *capture = &request.capture;
    guard_start(capture->partial_path, request.is_in_place ? CAPTURE_IN_PLACE : CAPTURE_COPY, capture->ending);
    Walk *walk = walk_new(request.target, capture->frame_history, capture->start.number);
    tmpfs_usage_add_nameless(&walk->summary.tmpfs);
    close_descriptors(request.shares_descriptors);
    prctl(PR_SET_NAME, "stanch-capture");
    /* In place, die with the program, or this process would keep all of its memory alive. The OOM score is then
     * left alone, because processes that share their memory also share that score. */
    if (request.is_in_place)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    else
        yield_to_the_program(control->niceness);
    capture->start.resident_bytes = guard_measure_memory();

    tmpfs_usage_add_named(&walk->summary.tmpfs);
    roots_walk(walk);
    write_checkpoint(capture->partial_path, &walk->summary, &capture->start);
    guard_finish(capture->final_path);
}

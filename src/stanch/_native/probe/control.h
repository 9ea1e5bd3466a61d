/* The page that the probe shares with its launcher.
 *
 * The launcher decides when to capture and the probe only obeys, so no Python code of ours runs on
 * a timer in the host, and the host has no descriptor of ours to close or reuse.
 * _runner/capture/control_page.py mirrors this layout.
 */
#pragma once

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* A unit that the program marked itself, then those that are counted for it. */
enum { UNIT_MARKED, UNIT_REQUEST, UNIT_TASK, UNIT_RUN, UNIT_KINDS };

/* Why a capture left no checkpoint, where no errno says it. */
enum { OUTCOME_OVER_ALLOWANCE = 1000, OUTCOME_UNKNOWN_FILTER, OUTCOME_CLONE_REFUSED = 2000 /* plus the errno */ };

typedef struct {
    /* Written by the launcher. */
    _Atomic int64_t requested;      /* number of the checkpoint it wants */
    _Atomic int64_t goal;           /* `check`: make calls up to this many. -1: stand down */
    _Atomic int64_t watchdog_seconds;
    _Atomic int64_t niceness;       /* by how much the capture process lowers its priority */
    _Atomic int64_t permit_until_ns; /* the capture may begin until then */
    _Atomic int64_t in_place;       /* ... and must then pause the program instead of copying it */
    _Atomic int64_t allowed_bytes;  /* for the capture's tables. -1 calls it off */
    _Atomic int64_t known_filters;  /* it may not begin under more seccomp filters than these */
    _Atomic int64_t seen_filters;   /* how many the launcher last saw it under */
    _Atomic int64_t beats;          /* keeps rising while it lives */
    _Atomic int64_t draining;       /* `supervise`: this copy is being replaced */

    /* Written by the probe. */
    _Atomic int64_t attached;
    _Atomic int64_t units;
    _Atomic int64_t waiting_ns;     /* when it last looked for a permit */
    _Atomic int64_t started;        /* number of the last capture that began */
    _Atomic int64_t finished;       /* ... and of the last that ended */
    _Atomic int64_t outcome;        /* 0, an errno, an OUTCOME, or minus the signal that ended it */
    _Atomic int64_t was_in_place;
    _Atomic int64_t pause_ns;       /* how long it held the program up */
    _Atomic int64_t capture_ns;     /* how long it took in all */
    _Atomic int64_t capture_cpu_ns; /* the CPU time of the capture process */
    _Atomic int64_t capture_bytes;  /* the most memory that its tables took */
    _Atomic int64_t reached_bytes;  /* of the objects that it could reach from a root */
    _Atomic int64_t idle_ns;        /* `check`: time spent waiting for the launcher */
    _Atomic int64_t thread_error;   /* the errno with which the probe's thread last failed to start */
    _Atomic int64_t imports;        /* of modules, roughly */
    _Atomic int64_t ready;          /* `supervise`: it accepts connections */
    _Atomic int64_t busy;           /* ... and has this many requests in hand */
    _Atomic int64_t units_by_kind[UNIT_KINDS];
    char message[3072];

    /* Where checkpoints go. The launcher writes it only between captures. */
    char folder[3072];
} Control;

/* NULL until attached, and again in a process that the host forks. */
extern Control *control;

/* Take the page from a descriptor that the launcher made. These set errno when they fail. */
bool control_map(int descriptor);

/* The descriptor of a zeroed page, or -1. */
int control_new_page(const char *name);

/* Make a page and send it to the launcher that listens at an abstract socket. Never waits. */
bool control_announce(const char *address, const char *message);

static inline uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

/* Not through libc, whose sleep is a point of thread cancellation. */
static inline void sleep_briefly(long nanoseconds)
{
    int saved_errno = errno;
    syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &(struct timespec){.tv_nsec = nanoseconds}, NULL);
    errno = saved_errno;
}

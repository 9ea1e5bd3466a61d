/* The control page: shared memory through which a launcher directs the probe in one process.
 *
 * The launcher makes every decision. So the probe runs no Python code on a timer, except to read
 * torch's GPU counters for a capture, and keeps no descriptor that the program could close or
 * reuse. Every command of stanch uses this protocol:
 *
 * 1. Connect. A live program's probe makes the page and sends it over the launcher's socket, with
 *    its role, name and working folder in `message`. Under `check` and `assert_no_leak` the parent
 *    process makes the page, and the child inherits its descriptor.
 * 2. Work. The probe counts `units`. A live program works at its own speed. A check calls its
 *    function until `units` reaches `call_goal`, and then waits for a higher goal.
 * 3. Capture. The launcher increments `requested`, writes a permit, and renews the permit for as
 *    long as memory allows. At a safe point, and only before the permit expires, the probe sets
 *    `started` to `requested` and begins. At the end it writes `outcome`, and then `finished`.
 * 4. Stop. Either side sets `probe_off`, and no capture or call begins after that. If `check`
 *    cannot import or call its function, the probe gives the reason in `message`.
 *
 * Beside these steps, the probe writes a record of each rise of memory to the page: see peaks/recorder.h.
 *
 * _runner/capture/control_page.py mirrors the layout. Times are on CLOCK_MONOTONIC.
 */
#pragma once

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The kinds of unit: marked by the program with stanch.unit(), or counted by the probe's hooks. */
enum { UNIT_MARKED, UNIT_REQUEST, UNIT_TASK, UNIT_RUN, UNIT_KINDS };

/* Values of `outcome` for the failures that have no errno of their own. */
enum {
    OUTCOME_OVER_ALLOWANCE = 1000,
    OUTCOME_UNKNOWN_FILTER,
    OUTCOME_UNKNOWN_VERSION, /* this and the next come only from a read from outside */
    OUTCOME_NO_INTERPRETER,
    OUTCOME_CLONE_REFUSED = 2000, /* plus the errno */
};

#define RECORD_BYTES (64 << 10)
#define ORIGIN_LIMIT 16

typedef enum { ORIGIN_OF_CHILD = 1, ORIGIN_OF_FILE } OriginKind;

/* A stack that has started children, or made files in a tmpfs. Its times are on CLOCK_BOOTTIME. */
typedef struct {
    _Atomic int64_t kind, first_ns, last_ns; /* `last_ns` is 0 in an entry that is not whole */
    char text[6120];
} Origin;

typedef struct {
    /* Written by the launcher. */
    _Atomic int64_t requested;        /* the number of the latest checkpoint that was asked for */
    _Atomic int64_t call_goal;        /* a check calls its function until `units` reaches this */
    _Atomic int64_t watchdog_seconds; /* a capture that takes longer than this ends itself */
    _Atomic int64_t niceness;         /* by how much the capture process lowers its priority */
    _Atomic int64_t permit_until_ns;  /* permit: the capture may begin only before this time */
    _Atomic int64_t in_place;         /* permit: pause the program instead of copying it */
    _Atomic int64_t allowed_bytes;    /* permit: the limit on the capture's tables; -1 cancels the capture */
    _Atomic int64_t known_filters;    /* no capture begins under more seccomp filters than this */
    _Atomic int64_t seen_filters;     /* how many filters the launcher last saw the program under */
    _Atomic int64_t beats;            /* a heartbeat, which rises while a live program's launcher runs */
    _Atomic int64_t draining;         /* `supervise` is replacing this instance */
    _Atomic int64_t look;             /* the capture of this number looks at a rise, and awaits no unit's end */
    _Atomic int64_t sample_rate;      /* the most samples in a second of CPU; 0 leaves that to the probe */
    _Atomic int64_t is_calm;          /* only the record of peaks needs samples: see sampling/python_sampler.h */

    /* The launcher's terms for the records of peaks. Under a check, the probe sets them by itself. A level is a
     * value of `live_bytes`. */
    _Atomic int64_t step_bytes;          /* a record is written at this much above `recorded_bytes` */
    _Atomic int64_t recorded_bytes;      /* the level of the last record, which the launcher lowers after a fall */
    _Atomic int64_t record_floor_bytes;  /* no record is written below this level */
    _Atomic int64_t save_above_bytes;    /* from this level on, records are also written to `rise_path` */
    _Atomic int64_t ring_above_bytes;    /* the first record from this level on wakes the launcher */
    _Atomic int64_t launcher_pid;        /* 0 if the probe is in another namespace of pids */
    _Atomic int64_t ring_until_ns;       /* `launcher_pid` is valid until this time */
    _Atomic int64_t run_began_ns;        /* this and the next four are copied into each record */
    _Atomic int64_t calm_ns;             /* when the present rise began */
    _Atomic int64_t calm_live_bytes;     /* the level at that time */
    _Atomic int64_t calm_resident_bytes; /* and the resident memory */
    _Atomic int64_t room_bytes;          /* the resident memory at which the process would fill its limit */
    _Atomic int64_t refusals_read;

    /* Set by either side, and never cleared. */
    _Atomic int64_t probe_off;

    /* Written by the probe or its capture process. */
    _Atomic int64_t attached;       /* the probe has mapped this page */
    _Atomic int64_t units;          /* how many units have ended, of all kinds together */
    _Atomic int64_t waiting_ns;     /* when the probe last looked for a permit */
    _Atomic int64_t started;        /* the number of the last capture that began */
    _Atomic int64_t finished;       /* the number of the last capture that ended */
    _Atomic int64_t outcome;        /* its result: 0, an errno, an OUTCOME, or minus a fatal signal */
    _Atomic int64_t was_in_place;   /* whether the last capture to begin worked in place */
    _Atomic int64_t pause_ns;       /* how long that capture held the program up */
    _Atomic int64_t capture_ns;     /* how long it took in all */
    _Atomic int64_t capture_cpu_ns; /* the CPU time of the capture process */
    _Atomic int64_t capture_bytes;  /* the peak size of its tables; the launcher zeroes it once read */
    _Atomic int64_t reached_bytes;  /* the size of the objects that the capture reached from a root */
    _Atomic int64_t idle_ns;        /* how long a check has waited for the launcher, in all */
    _Atomic int64_t thread_error;   /* why the probe's thread did not start: an errno or an OUTCOME */
    _Atomic int64_t imports;        /* roughly how many modules the program has imported */
    _Atomic int64_t ready;          /* the program can take work: a server accepts, or a target is imported */
    _Atomic int64_t busy;           /* how many requests a supervised server has in flight */
    _Atomic int64_t units_by_kind[UNIT_KINDS];
    _Atomic int64_t live_bytes;          /* what is allocated now, by the samplers' estimate */
    _Atomic int64_t record_serial;       /* the number of the latest record */
    _Atomic int64_t refusals;            /* how many records of a failed allocation were written */
    _Atomic int64_t need_bytes;          /* the most that one call of a check has had allocated at once */
    _Atomic int64_t recorded_need_bytes; /* the same, as of the latest record */
    _Atomic int64_t has_exited;          /* the program has run its exit handlers, so it was not killed */
    _Atomic int64_t most_resident_bytes; /* its ru_maxrss at that time, or 0 */
    char message[3072];             /* text for the launcher, in fields that are separated by 0x1f */

    /* The folder that checkpoints are written to. The launcher changes it only between captures. */
    char folder[3072];
    char rise_path[3072];

    /* These take memory only as far as they are written. */
    char records[2][RECORD_BYTES], refusal[RECORD_BYTES];
    Origin origins[ORIGIN_LIMIT];
} Control;

/* NULL until the probe connects, and again in a child that the program forks. */
extern Control *control;

/* Map the page behind `descriptor`, and point `control` at it. This and the next three functions set
 * errno when they fail. */
bool control_map(int descriptor);

/* Whether a file may grow to `size` bytes. Beyond its limit, the kernel would send the program SIGXFSZ. */
bool is_allowed_file_size(size_t size);

/* Make a zeroed page. Returns its descriptor, or -1. */
int control_new_page(const char *name);

/* Make and map a page, and send it to the launcher at the abstract socket `address`. Never blocks. */
bool control_announce(const char *address, const char *message);

static inline uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

/* Sleep with a raw system call, because libc's sleep is a point of thread cancellation. */
static inline void sleep_briefly(long nanoseconds)
{
    int saved_errno = errno;
    syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &(struct timespec){.tv_nsec = nanoseconds}, NULL);
    errno = saved_errno;
}

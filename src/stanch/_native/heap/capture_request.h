/* What every capture process is asked for, wherever it reads from. */
#pragma once

#include "common/frame_history.h"
#include "heap/runtime/guard.h"
#include "summary/summary.h"

#include <fcntl.h>
#include <sys/resource.h>

typedef struct {
    CaptureStart start;
    const char *partial_path, *final_path;
    FrameHistory *frame_history;
    Ending ending;
} CaptureRequest;

/* Ask the kernel to kill this process first if memory runs out, and lower its priority. The first does not help
 * where the kernel kills a whole cgroup. */
static inline void yield_to_the_program(int64_t niceness)
{
    int descriptor = open("/proc/self/oom_score_adj", O_WRONLY);
    if (descriptor >= 0) {
        ssize_t ignored = write(descriptor, "1000", 4);
        (void)ignored;
        close(descriptor);
    }
    if (niceness > 0)
        setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + (int)niceness);
}

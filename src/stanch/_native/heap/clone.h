/* The entry point of a capture process that the probe starts with clone(2).
 *
 * Usually the process is a copy of the program, which keeps running. Or it works "in place": in the program's own
 * memory, while the thread that started it waits and keeps the GIL. */
#pragma once

#include "heap/capture_request.h"

typedef struct {
    CaptureRequest capture;
    const Target *target;
    bool is_in_place, shares_descriptors;
} CloneRequest;

/* Take the checkpoint that `request`, a CloneRequest, describes, and exit. Must start with every signal
 * blocked. Never calls malloc, runs Python code or changes a reference count. */
_Noreturn int clone_main(void *request);

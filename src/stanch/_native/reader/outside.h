/* The entry point of a capture process that reads another process, or a core file. It is a copy of stanch's own
 * process, so whatever goes wrong in it, neither stanch nor the target is harmed. */
#pragma once

#include "heap/capture_request.h"
#include "reader/cached_memory.h"
#include "probe/control.h"

typedef struct {
    CaptureRequest capture; /* without `ending` and the checkpoint's number, which is the page's `started` */
    Control *control;       /* a page that only this capture and its parent use */
    OutsideSource source;
    Symbols symbols;
    pid_t parent;
} OutsideRequest;

/* Take the checkpoint, set `outcome` and `finished` on the page, and exit. Must start with every signal blocked. */
_Noreturn void outside_main(OutsideRequest *request);

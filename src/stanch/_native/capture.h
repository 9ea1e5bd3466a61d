/* Take a checkpoint in a copy of the process, so that the host pauses only for the fork. */
#pragma once

#include "host.h"

/* The moment of the fork. */
typedef struct {
    int64_t number, units;
    uint64_t busy_ns; /* since attaching, less the time spent waiting for the launcher */
    uint64_t resident_bytes;
    long long torch_allocated_bytes, torch_reserved_bytes; /* -1 when unknown */
} Moment;

/* Start the clock of a new recording. No capture may be under way. */
void capture_reset(void);

bool capture_is_due(void);

/* Fork the capture that the launcher asked for, if one is due. Needs the GIL, and an interpreter
 * between two bytecodes. Does nothing while the collector runs, since its lists are then torn. */
void capture_begin(void);

/* Collect the capture process if it has ended, or wait for that. Needs no GIL. */
void capture_reap(bool wait);

/* End the capture process with an errno. */
_Noreturn void capture_abort(int error);

/* Run `step` in the capture process. If it reads bad memory, as a faulty extension's tp_traverse
 * may, count that and return false instead of losing the checkpoint. */
bool capture_guarded(void (*step)(void));
uint64_t capture_faults(void);
void capture_forgive_faults(uint64_t back_to);

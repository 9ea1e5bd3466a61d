/* What keeps a capture process safe: its watchdog, and its recovery from reads of bad memory. Signals belong to a
 * whole process, so this is the one part of a capture whose state is global.
 *
 * A capture "in place" works in the program's own memory (see heap/clone.h), so every write also changes the
 * program. Its static variables are therefore SCRATCH, and it must not stop halfway through a change to the
 * samplers' tables or inside an extension's code. */
#pragma once

#include "common/base.h"

typedef enum { CAPTURE_COPY, CAPTURE_IN_PLACE, CAPTURE_OUTSIDE } CaptureMode;

/* Called just before the process exits, with an outcome as probe/control.h defines it. `is_tidy` is false if the
 * watchdog had to end the capture despite guard_defer_watchdog(), so a table may be half updated. */
typedef void (*Ending)(int outcome, bool is_tidy);

/* Catch faults, and start the watchdog with the limits on the control page. Every signal must be blocked.
 * `partial_path` is deleted if the capture fails. */
void guard_start(const char *partial_path, CaptureMode mode, Ending ending);

/* From now on, count the growth of this process against its allowance. Returns its resident memory that no file
 * backs. This opens a descriptor. */
uint64_t guard_measure_memory(void);

bool guard_is_in_place(void);

/* Rename the partial file to `final_path`, and end the capture. */
_Noreturn void guard_finish(const char *final_path);

/* End the capture without a checkpoint. `error` is the outcome to report, usually an errno. */
_Noreturn void guard_abort(int error);

/* Abort the capture if the launcher does not allow it `bytes` more memory. Call this before a large allocation. */
void guard_require_bytes(size_t bytes);

/* Run `step`, and return true. If it reads bad memory, as a faulty extension's tp_traverse may, or as any read of
 * a running process may, count the fault and return false, so that the checkpoint is not lost. A step that keeps
 * its position in `argument` can be run again to continue after the bad object. */
bool guard_run(void (*step)(void *argument), void *argument);

/* Run `step` for each index from `first` up to `end`. A fault ends only the step for that index. */
void guard_each(size_t first, size_t end, void (*step)(void *argument, size_t index), void *argument);

/* Leave the current step as if it had raised a signal. Too many signals abort the capture, but these do not. */
_Noreturn void guard_fail(void);

uint64_t guard_faults(void);
void guard_set_faults(uint64_t count);

/* A visitor for tp_traverse, and that slot itself. */
typedef int (*Visitor)(Address child, void *argument);
typedef int (*Traverse)(Address object, Visitor visit, void *argument);

/* Call a type's tp_traverse. A capture in place waits for it to return, even if the capture has to end. PyO3, for
 * example, marks the thread and the object while it traverses, and the program must not find those marks. */
void guard_traverse(Traverse traverse, Address object, Visitor visit, void *argument);

/* Between these two calls the watchdog does not end the capture, unless the capture is a second past its
 * deadline. The calls nest. */
void guard_defer_watchdog(void);
void guard_allow_watchdog(void);

#define UNINTERRUPTED(expression)                                                                  \
    ({                                                                                             \
        guard_defer_watchdog();                                                                    \
        __typeof__(expression) result_ = (expression);                                             \
        guard_allow_watchdog();                                                                    \
        result_;                                                                                   \
    })

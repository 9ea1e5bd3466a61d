/* The entry point of the capture process, its watchdog, and its recovery from faults.
 *
 * The probe starts this process with clone(2), in one of two modes. Usually it is a copy of the program, which
 * keeps running. Or it works "in place": in the program's own memory, while the thread that started it waits and
 * keeps the GIL. In place, every write also changes the program. So the capture's variables are SCRATCH, and it
 * must not stop halfway through a change to the samplers' tables or inside an extension's code. */
#pragma once

#include "probe/interpreter.h"

/* The state of the program when the capture began. */
typedef struct {
    int64_t number, units; /* the checkpoint's number, and the units of work done so far */
    uint64_t busy_ns;      /* wall time since the recording began, minus a check's waits for its launcher */
    uint64_t resident_bytes;
    long long torch_allocated_bytes, torch_reserved_bytes; /* -1 when unknown */
} CaptureStart;

typedef struct {
    CaptureStart start;
    const char *partial_path, *final_path;
    bool is_in_place, shares_descriptors;

    /* Called just before the process exits, with an outcome as probe/control.h defines it. `is_tidy` is false if
     * the watchdog had to end the capture despite clone_defer_watchdog(), so a table may be half updated. */
    void (*ending)(int outcome, bool is_tidy);
} CaptureRequest;

/* Take the checkpoint that `request`, a CaptureRequest, describes, and exit. Must start with every signal
 * blocked. Never calls malloc, runs Python code or changes a reference count. */
_Noreturn int clone_main(void *request);

bool clone_is_in_place(void);

/* End the capture without a checkpoint. `error` is the outcome to report, usually an errno. */
_Noreturn void clone_abort(int error);

/* Abort the capture if the launcher does not allow it `bytes` more memory. Call this before a large allocation. */
void clone_require_bytes(size_t bytes);

/* Run `step`, and return true. If it reads bad memory, as a faulty extension's tp_traverse may, count the fault
 * and return false, so that the checkpoint is not lost. A step that keeps its position in a static variable can
 * be run again to continue after the bad object. Too many faults abort the capture. */
bool clone_guarded(void (*step)(void));
uint64_t clone_faults(void);
void clone_set_faults(uint64_t count);

/* Call a type's tp_traverse. A capture in place waits for it to return, even if the capture has to end. PyO3, for
 * example, marks the thread and the object while it traverses, and the program must not find those marks. */
void clone_traverse(traverseproc traverse, PyObject *object, visitproc visit, void *argument);

/* Between these two calls the watchdog does not end the capture, unless the capture is a second past its
 * deadline. The calls nest. */
void clone_defer_watchdog(void);
void clone_allow_watchdog(void);

#define UNINTERRUPTED(expression)                                                                  \
    ({                                                                                             \
        clone_defer_watchdog();                                                                    \
        __typeof__(expression) result_ = (expression);                                             \
        clone_allow_watchdog();                                                                    \
        result_;                                                                                   \
    })

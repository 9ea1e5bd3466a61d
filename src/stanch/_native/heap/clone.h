/* The life of the capture process.
 *
 * It is either a copy of the host, which goes on meanwhile, or it works in place: in the host's own
 * memory, while the thread that started it waits and keeps the GIL. In place, whatever it writes is
 * written in the host. So its variables are SCRATCH, and it may not stop in the middle of a change to
 * the host's tables or inside an extension's code.
 */
#pragma once

#include "probe/interpreter.h"

/* The moment of the clone. */
typedef struct {
    int64_t number, units;
    uint64_t busy_ns; /* since attaching, less the time spent waiting for the launcher */
    uint64_t resident_bytes;
    long long torch_allocated_bytes, torch_reserved_bytes; /* -1 when unknown */
} Moment;

typedef struct {
    Moment moment;
    const char *partial_path, *final_path;
    bool is_in_place, shares_descriptors;

    /* Called last, with the outcome of probe/control.h. `is_tidy` is false if the process had to stop where
     * it may not. */
    void (*ending)(int outcome, bool is_tidy);
} Assignment;

/* Take the checkpoint and exit. Must start with every signal blocked. It never calls malloc or
 * Python, and changes no reference count. */
_Noreturn int clone_main(void *assignment);

bool clone_is_in_place(void);

/* End the capture with an errno. */
_Noreturn void clone_abort(int error);

/* End the capture unless it may take this much more memory at once. */
void clone_require(size_t bytes);

/* Run `step`. If it reads bad memory, as a faulty extension's tp_traverse may, count that and return
 * false instead of losing the checkpoint. */
bool clone_guarded(void (*step)(void));
uint64_t clone_faults(void);
void clone_forgive_faults(uint64_t back_to);

/* Call `traverse`, and let it return even if the capture has to end meanwhile. PyO3, for one, marks
 * the thread and the object while it traverses, and the host would find those marks. */
void clone_traverse(traverseproc traverse, PyObject *object, visitproc visit, void *argument);

/* Between these two calls the watchdog does not end the capture. They nest. */
void clone_hold(void);
void clone_release(void);

#define UNINTERRUPTED(expression)                                                                  \
    ({                                                                                             \
        clone_hold();                                                                              \
        __typeof__(expression) result_ = (expression);                                             \
        clone_release();                                                                           \
        result_;                                                                                   \
    })

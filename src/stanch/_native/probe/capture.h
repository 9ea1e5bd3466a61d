/* The part of a capture that runs in the program: starting the capture process, and reaping it. */
#pragma once

#include "common/python_api.h"

/* Call this once. When CUDA has started, `read_torch_counters` is called before each capture. Returns false if
 * there is no memory. */
bool capture_init(PyObject *read_torch_counters);

/* Start the clock of a new recording. No capture may be under way. */
void capture_reset(void);

/* Whether the launcher has asked for a checkpoint and its permit is still valid. If a checkpoint
 * is requested, this also updates `waiting_ns`, which shows the launcher that the probe is waiting. */
bool capture_is_due(void);

/* Whether the requested capture is a look at a rise of memory. */
bool capture_is_look(void);

/* Start a capture if one is due. A capture in place has ended when this returns. Needs the GIL, and
 * an interpreter between two bytecodes. Does nothing during a garbage collection, because the
 * collector's lists are then inconsistent. */
void capture_begin(void);

/* Reap the capture process if it has ended. With `wait`, block until it has, unless another thread
 * is reaping it already. Needs no GIL. */
void capture_reap(bool wait);

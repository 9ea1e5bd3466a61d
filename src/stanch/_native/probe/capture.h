/* The host's part in a checkpoint: starting the capture process, and collecting it. */
#pragma once

#include "probe/interpreter.h"

/* Start the clock of a new recording. No capture may be under way. */
void capture_reset(void);

/* Whether the launcher has asked for a checkpoint, and has just found that there is room for it. */
bool capture_is_due(void);

/* Start the capture that is due, if one is, and wait for it if it must work in place. Needs the GIL,
 * and an interpreter between two bytecodes. Does nothing while the collector runs, since its lists
 * are then torn. */
void capture_begin(void);

/* Collect the capture process if it has ended, or wait for that. Needs no GIL. */
void capture_reap(bool wait);

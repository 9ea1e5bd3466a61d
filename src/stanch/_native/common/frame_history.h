/* For how many checkpoints in a row each function has had a live frame.
 *
 * An object that two frames refer to is named after the older frame, so that it has the same name in every
 * checkpoint. The table is in shared memory, so each capture process sees what the earlier ones wrote.
 */
#pragma once

#include "common/compat.h"

/* Start an empty table. The program calls this again whenever checkpoints are numbered anew: in a forked worker,
 * and under a new launcher. If memory runs out, this keeps the old table, or returns false if there is none. */
bool frames_init(void);

/* Record that `code` has a frame at checkpoint `now`, and return the checkpoint since which it has always had
 * one. Returns `now` if the table has no room. Called by the capture process. */
uint32_t frame_history_since(PyCodeObject *code, uint32_t now);

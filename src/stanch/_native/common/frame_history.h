/* For how many checkpoints in a row each function has had a live frame.
 *
 * An object that two frames refer to is named after the older frame, so that it has the same name in every
 * checkpoint. The table lies in shared memory, so each capture process sees what the earlier ones wrote.
 */
#pragma once

#include "common/base.h"

#define HISTORY_SLOTS 4096

typedef struct {
    struct {
        Address code;
        uint32_t since, last; /* numbers of checkpoints */
    } slots[HISTORY_SLOTS];
} FrameHistory;

/* Replace `*history`, which may be NULL, with an empty table. The program calls this again whenever checkpoints
 * are numbered anew: in a forked worker, and under a new launcher. If memory runs out, the old table stays. */
void frame_history_renew(FrameHistory **history);

/* Record that `code` has a frame at checkpoint `now`, and return the checkpoint since which it has always had
 * one. Returns `now` if the table has no room. Called by the capture process. */
uint32_t frame_history_since(FrameHistory *history, Address code, uint32_t now);

/* Local variables as roots.
 *
 * Live frames, running or suspended, are grouped by function under one root, so a local has the same name
 * whether or not its coroutine is running at the moment of the capture. */
#pragma once

#include "common/frame_history.h"
#include "summary/paths.h"

void frames_begin(int64_t checkpoint);

/* Queue the frames of a thread, and tally the stack at which the thread stands. */
void frames_add_thread(NodeId node, Frame *innermost);

/* Queue the frame of a generator or coroutine, and the frames that it awaits. `finder` is the node that
 * referred to the generator. */
void frames_add_generator(NodeId node, PyObject *generator, NodeId finder);

/* Walk from the queued frames, the user's and the longest-lived first. Returns false if there were none. */
bool frames_read_pending(void);

/* Reach a frame's variables now, without queueing the frame. */
void frames_read(NodeId node, Frame *frame);
void frames_read_object(NodeId node, PyFrameObject *frame);

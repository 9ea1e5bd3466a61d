/* Local variables as roots. Capture process only.
 *
 * Live frames, running or suspended, are filed by function under one root, so a local keeps its
 * name whether or not its coroutine runs at the moment of the capture.
 */
#pragma once

#include "common/frame_history.h"
#include "summary/paths.h"

void frames_begin(int64_t checkpoint);

/* Queue the frames of a thread, and note where it is parked. */
void frames_add_thread(NodeId node, Frame *innermost);

/* Queue the frame of a generator or coroutine that `finder` led to, and those that it awaits. */
void frames_add_generator(NodeId node, PyObject *generator, NodeId finder);

/* Walk from the queued frames, the user's and the longest-lived first. False when there were none. */
bool frames_read_pending(void);

/* Reach a frame's variables at once. */
void frames_read(NodeId node, Frame *frame);
void frames_read_object(NodeId node, PyFrameObject *frame);

/* Local variables as roots.
 *
 * Live frames, running or suspended, are grouped by function under one root, so a local has the same name
 * whether or not its coroutine is running at the moment of the capture. */
#pragma once

#include "heap/walk/walk.h"

/* Queue the frames of a thread, which are given innermost first, and tally the stack at which the thread stands. */
void frames_add_thread(Walk *walk, NodeId thread, const Address *frames, size_t count);

/* Note a list that a call such as list(...) may be filling for `frame`. It counts as the frame's only if nothing else
 * holds it. Note the lists of one frame together, and before the frame is read. */
void frames_note_list_in_call(Walk *walk, Address frame, Address list);

/* Queue the frame of a generator or coroutine. `finder` is the node that referred to the generator. */
void frames_add_generator(Walk *walk, NodeId node, Address frame, NodeId finder);

/* Walk from the queued frames, the user's and the longest-lived first. Returns false if there were none. */
bool frames_read_pending(Walk *walk);

/* Reach a frame's variables now, without queueing the frame. */
void frames_read(Walk *walk, Owner owner, Address frame);
void frames_read_object(Walk *walk, Owner owner, Address object);

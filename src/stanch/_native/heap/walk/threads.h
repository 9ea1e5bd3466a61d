/* Threads as roots.
 *
 * Threads are grouped by the function that they run, so two kinds of thread that pile up give two paths. A
 * Thread object is counted with its thread, unless a global reaches it first. */
#pragma once

#include "heap/walk/walk.h"

/* Give the code that each thread is running to names_note(), and the lists on its C stack to heap/readers/frames.c. */
void threads_survey(Walk *walk);

/* Postpone `threading._active`, so that Thread objects are not named after that table. Pass threading's globals. */
void threads_postpone_registry(Walk *walk, NodeId module, Address globals);

void threads_reach(Walk *walk);

/* Return the node of the Python thread whose C stack begins at `stack_top`, or 0. */
NodeId threads_node(const Walk *walk, Address stack_top);

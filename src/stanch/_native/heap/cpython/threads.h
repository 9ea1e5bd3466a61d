/* Threads as roots.
 *
 * Threads are grouped by the function that they run, so two kinds of thread that pile up give two paths. A
 * Thread object is counted with its thread, unless a global reaches it first. */
#pragma once

#include "summary/paths.h"

#define EACH_THREAD(thread) \
    for (PyThreadState *thread = PyInterpreterState_ThreadHead(cpython.interpreter); thread; thread = thread->next)

/* Postpone `threading._active`, so that Thread objects are not named after that table. Pass threading's globals. */
void threads_postpone_registry(NodeId module, PyObject *globals);

void threads_reach(void);

/* Return the node of the Python thread whose C stack begins at `stack_top`, or 0. */
NodeId threads_node(const void *stack_top);

/* Threads as roots. Capture process only.
 *
 * Threads are filed by the function that they run, each with its Thread object unless a variable
 * holds that. Two kinds of thread that pile up are then two paths.
 */
#pragma once

#include "summary/paths.h"

#define EACH_THREAD(thread) \
    for (PyThreadState *thread = PyInterpreterState_ThreadHead(host.interpreter); thread; thread = thread->next)

/* Keep `threading`'s table of running threads from reaching them first. */
void threads_postpone_registry(NodeId module, PyObject *globals);

void threads_reach(void);

/* The node of the Python thread whose C stack begins at `stack_top`, or 0. */
NodeId threads_node(const void *stack_top);

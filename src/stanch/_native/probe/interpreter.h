/* The interpreter that the probe runs in, as a target to read. It is inspected while it is safe to call Python. */
#pragma once

#include "common/python_api.h"
#include "target/target.h"

extern Target this_python;

/* These two were renamed in 3.13, so they are looked up at run time. Neither needs the GIL. */
extern PyThreadState *(*current_thread)(void);
extern int (*is_finalizing)(void);

/* Fill in the three variables above, once. Needs the GIL. Returns false with an exception set. */
bool interpreter_init(void);

/* The collector's flag that a collection is under way. */
static inline int *collecting_flag(void)
{
    return (int *)(this_python.interpreter.collector + this_python.layout.collector.collecting);
}

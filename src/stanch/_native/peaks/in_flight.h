/* The units of work that have begun and not ended, and the handler that each runs.
 *
 * Beginning a unit only notes its thread, its coroutine and how deep its stack is. The handler is looked up when a
 * record is written, as the outermost function of the user's code inside the unit. */
#pragma once

#include "common/python_api.h"
#include "peaks/rows.h"

/* Call this once. Sets an exception if it fails. */
bool in_flight_init(void);

/* Return a ticket, or None. The unit is in flight until its ticket is freed. `handler` is the unit's function, an
 * ASGI scope that will have it as its "endpoint", or None. Needs the GIL, and never fails. */
PyObject *in_flight_enter(int kind, PyObject *handler);

/* Call this in the child of a fork. The units so far are the parent's. */
void in_flight_forget(void);

/* The functions below need live_samples_lock(). Without the GIL, they find no new handlers. */

int64_t in_flight_count(void);

/* Return when the oldest unit began, or UINT64_MAX if there is none. */
uint64_t in_flight_since_ns(void);

void in_flight_add_rows(Rows *rows);

/* Add a row with the stack of each thread that is in the user's code. */
void in_flight_add_threads(Rows *rows);

/* The one thread that the probe adds to a program under `stanch run`.
 *
 * It blocks every signal, and takes the GIL only to fork a capture.
 */
#pragma once

#include <stdbool.h>

bool ticker_start(void);

/* For the child of a fork, which may be about to exec, or to do what only a process with one thread
 * may: the thread starts from ticker_resume(), a moment later. */
void ticker_start_soon(void);

/* End the thread for good. Call without the GIL. */
void ticker_stop(void);

/* End the thread while the host forks, so that a program with one thread still has one, and gets no
 * warning about forking with several. Call without the GIL. */
void ticker_suspend(void);

/* The fork has happened. */
void ticker_forked(void);

/* Start it again if a fork is safely past. Cheap, and safe inside the allocator. */
void ticker_resume(void);

/* In a child of the host, where the thread does not exist. */
void ticker_forget(void);

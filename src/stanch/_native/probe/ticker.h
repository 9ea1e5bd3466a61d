/* The ticker: the one thread that the probe adds to a live program.
 *
 * It polls the control page, and starts a requested capture unless a unit has ended in the last two
 * seconds. It blocks every signal, and its loop takes the GIL only to start a capture.
 */
#pragma once

#include <stdbool.h>

bool ticker_start(void);

/* Let ticker_resume() start the thread a moment from now. This is for a new child process, which may
 * be about to exec, or to make a call such as unshare() that needs a process with one thread. */
void ticker_start_soon(void);

/* End the thread, so that ticker_resume() does not restart it. Call without the GIL. */
void ticker_stop(void);

/* End the thread while the program forks, so that Python does not warn a single-threaded program
 * about forking with several threads. Call without the GIL. */
void ticker_suspend(void);

/* Call in the parent after a fork. The thread may start again shortly afterwards. */
void ticker_forked(void);

/* Start a suspended thread if its delay has passed. Cheap, and safe inside Python's allocator. Needs the GIL. */
void ticker_resume(void);

/* Call in the child after a fork, where the thread does not exist. */
void ticker_forget(void);

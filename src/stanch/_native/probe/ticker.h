/* The ticker: the one thread that the probe adds to a live program.
 *
 * It polls the control page, and starts a requested capture unless a unit has ended in the last two
 * seconds. A look at a rise of memory does not wait for that. It blocks every signal, and its loop
 * takes the GIL only to start a capture.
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

/* Start the thread again now, if it ran before the fork. Call in the parent once os.fork() has returned, as the
 * parent may then wait for its child without ever allocating. */
void ticker_fork_returned(void);

/* Whether the thread waits for ticker_resume(). No timer calls that, so the samplers must, and often. */
bool ticker_is_suspended(void);

/* Start a suspended thread if its delay has passed. This is cheap, needs no GIL, and is safe inside Python's
 * allocator. The caller must hold neither live_samples_lock() nor a lock of libc's. */
void ticker_resume(void);

/* Wake the thread, and have it poll quickly for a moment, as the launcher may want to look at a rise of memory.
 * Safe inside any allocator. */
void ticker_hurry(void);

/* Call in the child after a fork, where the thread does not exist. */
void ticker_forget(void);

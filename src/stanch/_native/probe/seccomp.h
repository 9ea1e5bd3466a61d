/* A seccomp filter may kill the process for a system call that only the probe makes, and there is no
 * way to ask what a filter allows. So the probe works only under as many filters as the launcher process
 * is itself under. Any further filter is called unknown.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* How many filters the calling thread is under, or 0 if /proc cannot be read. Before Linux 5.9, any
 * number of filters counts as 1. Needs the GIL. */
int64_t seccomp_filters(void);

/* Remember the present number of filters. Call this as the probe connects to a launcher. */
void seccomp_remember(void);

/* Whether the launcher has seen an unknown filter added since seccomp_remember(). Makes no system call. */
bool seccomp_was_seen(void);

/* Whether this thread has come under an unknown filter since seccomp_remember(). Needs the GIL. */
bool seccomp_has_new_filter(void);

/* The same, for the one thread at a time that starts the ticker. */
bool seccomp_has_new_filter_without_gil(void);

/* A more cautious test, for work that can be left out. It is also true if /proc cannot be read, and true without
 * a system call if the shim has seen the program begin a sandbox. Needs live_samples_lock(). */
bool seccomp_may_have_new_filter(void);

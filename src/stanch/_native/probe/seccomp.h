/* A seccomp filter may kill the process for a call that the program itself never makes, and no call
 * says what a filter allows. So the probe works only under the filters that its launcher has too.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* How many filters the calling thread is under, or 0 if /proc cannot be read. Before Linux 5.9, any
 * number of them counts as 1. */
int64_t seccomp_filters(void);

/* Call this as the probe joins a launcher. */
void seccomp_remember(void);

/* Whether the launcher has seen an unknown filter since then. This makes no system call. */
bool seccomp_was_seen(void);

/* Whether the calling thread has come under an unknown filter since then. Needs the GIL. */
bool seccomp_has_new_filter(void);

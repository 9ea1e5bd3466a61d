#include "probe/seccomp.h"

#include "probe/control.h"
#include "sampling/malloc_sampler.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STATUS_BYTES 16384

static int64_t remembered;
static char status[STATUS_BYTES]; /* The GIL guards this. */

static int64_t number_after(const char *text, const char *name)
{
    const char *field = strstr(text, name);
    return field ? strtoll(field + strlen(name), NULL, 10) : 0;
}

/* Returns -1 if /proc cannot be read. */
static int64_t read_filters(char text[static STATUS_BYTES])
{
    /* Use raw system calls: the shim wraps open(), and read() is a point of thread cancellation. */
    long descriptor = syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/status", O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return -1;
    long size = syscall(SYS_read, descriptor, text, STATUS_BYTES - 1);
    syscall(SYS_close, descriptor);
    text[size > 0 ? size : 0] = '\0';
    int64_t filters = number_after(text, "\nSeccomp_filters:");
    return filters ? filters : number_after(text, "\nSeccomp:") != 0;
}

int64_t seccomp_filters(void)
{
    int64_t filters = read_filters(status);
    return filters < 0 ? 0 : filters;
}

void seccomp_remember(void)
{
    remembered = seccomp_filters();
}

bool seccomp_was_seen(void)
{
    return control && control->seen_filters > control->known_filters && control->seen_filters > remembered;
}

static bool has_new_filter(char text[static STATUS_BYTES], bool if_unreadable)
{
    if (seccomp_was_seen())
        return true;
    int saved_errno = errno;
    int64_t filters = read_filters(text);
    errno = saved_errno;
    return filters < 0 ? if_unreadable : filters > remembered && (!control || filters > control->known_filters);
}

bool seccomp_has_new_filter(void)
{
    return has_new_filter(status, false);
}

bool seccomp_has_new_filter_without_gil(void)
{
    static char text[STATUS_BYTES];
    return has_new_filter(text, false);
}

bool seccomp_may_have_new_filter(void)
{
    static char text[STATUS_BYTES];
    return (preloaded_shim && preloaded_shim->may_have_filter) || has_new_filter(text, true);
}

#include "common/regions.h"

#include <fcntl.h>
#include <sys/syscall.h>

static void parse_line(char *line, VisitRegion visit, void *argument)
{
    Region region;
    char *field;
    region.start = strtoull(line, &field, 16);
    region.end = strtoull(field + 1, &field, 16);
    const char *mode = field + 1; /* such as "rw-p" */
    for (int skipped = 0; skipped < 4 && field; skipped++)
        field = strchr(field + 1, ' ');
    region.path = field ? field + strspn(field, " ") : "";
    region.is_executable = mode[2] == 'x';
    region.is_private_data = mode[0] == 'r' && mode[1] == 'w' && mode[3] == 'p' && region.path[0] != '/';
    visit(&region, argument);
}

void regions_each(VisitRegion visit, void *argument)
{
    static char text[2 * PATH_MAX];
    /* Bypass libc, because the shim wraps open(), and a thread can be cancelled inside read(). */
    long descriptor = syscall(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return;
    size_t used = 0;
    for (long size; (size = syscall(SYS_read, descriptor, text + used, sizeof text - used)) > 0;) {
        used += (size_t)size;
        char *line = text, *end;
        for (; (end = memchr(line, '\n', used - (size_t)(line - text))); line = end + 1) {
            *end = '\0';
            parse_line(line, visit, argument);
        }
        used -= (size_t)(line - text);
        memmove(text, line, used);
    }
    syscall(SYS_close, descriptor);
}

#include "common/regions.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define LARGEST_MEASURED_BYTES ((uintptr_t)64 << 30)

static void parse_line(char *line, void (*visit)(const Region *))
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
    visit(&region);
}

void regions_each(void (*visit)(const Region *))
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
            parse_line(line, visit);
        }
        used -= (size_t)(line - text);
        memmove(text, line, used);
    }
    syscall(SYS_close, descriptor);
}

size_t resident_bytes_in(uintptr_t start, uintptr_t end)
{
    unsigned char present[2048];
    size_t page = (size_t)getpagesize(), total = 0;
    if (end - start > LARGEST_MEASURED_BYTES)
        return 0;
    for (uintptr_t at = start & ~(page - 1); at < end;) {
        size_t pages = Py_MIN((end - at + page - 1) / page, sizeof present);
        if (mincore((void *)at, pages * page, present) < 0)
            break;
        for (size_t i = 0; i < pages; i++, at += page)
            if (present[i] & 1)
                total += Py_MIN(at + page, end) - Py_MAX(at, start);
    }
    return total;
}

#include "common/pages.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define FIRST_BYTES (64u << 10)

void *pages_new(size_t size)
{
    void *start = (void *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1L, 0L);
    if (start == MAP_FAILED)
        return NULL;
    /* The callers' tables are sparse, and a huge page would make 2 MiB resident for a single entry. */
    madvise(start, size, MADV_NOHUGEPAGE);
    return start;
}

void pages_free(void *start, size_t size)
{
    if (start)
        syscall(SYS_munmap, start, size);
}

void *pages_resize(void *start, size_t size, size_t new_size)
{
    void *moved = (void *)syscall(SYS_mremap, start, size, new_size, MREMAP_MAYMOVE);
    return moved == MAP_FAILED ? NULL : moved;
}

/* The kernel compares the word, and then wakes and moves no waiter. Any sandbox that allows threads allows futex(). */
bool pages_can_read(Address address)
{
    return syscall(SYS_futex, address, FUTEX_CMP_REQUEUE_PRIVATE, 0L, 0L, address + 4, 0L) == 0 || errno == EAGAIN;
}

bool pages_fit(Pages *pages, size_t size)
{
    if (LIKELY(size <= pages->size))
        return true;
    size_t new_size = MAX(pages->size, FIRST_BYTES);
    while (new_size < size)
        new_size *= 2;
    void *start = pages->start ? pages_resize(pages->start, pages->size, new_size) : pages_new(new_size);
    if (start)
        *pages = (Pages){start, new_size};
    return start;
}

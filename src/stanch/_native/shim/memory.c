/* Wrappers for the malloc and mmap families. C++'s operator new and Rust's allocator come through malloc. */
#include "interpose.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define UNHOOKED_COUNTDOWN (64 << 10)
#define OWN_BUFFER_BYTES 4096

static __thread ShimThread thread __attribute__((tls_model("initial-exec")));

static ShimThread *this_thread(void)
{
    return &thread;
}

Shim shim;

EXPORT Shim *stanch_shim(void)
{
    shim.version = SHIM_VERSION;
    shim.thread = this_thread;
    return &shim;
}

static void free_slowly(void *block);

static struct {
    void *(*malloc)(size_t);
    void *(*calloc)(size_t, size_t);
    void *(*realloc)(void *, size_t);
    void (*free)(void *);
    void *(*memalign)(size_t, size_t);
    void *(*aligned_alloc)(size_t, size_t);
    int (*posix_memalign)(void **, size_t, size_t);
} next = {.free = free_slowly};

/* Two small static buffers stand in for malloc. One serves dlsym(), which may allocate before the real malloc
 * has been found. The other serves the probe's thread. Each is used by only one thread at a time. */
enum { FOR_DLSYM, FOR_PROBE, OWN_BUFFERS };

static _Alignas(16) char own_bytes[OWN_BUFFERS][OWN_BUFFER_BYTES];
static size_t own_used[OWN_BUFFERS];
static _Atomic size_t own_blocks[OWN_BUFFERS];
static bool resolving;

/* Return zeroed bytes from a static buffer, or NULL. A buffer is reused once all of its blocks are freed. */
static void *allocate_own(int buffer, size_t size)
{
    size_t used = own_blocks[buffer] ? own_used[buffer] : 0;
    if (size >= OWN_BUFFER_BYTES - used)
        return NULL;
    char *block = own_bytes[buffer] + used;
    own_used[buffer] = used + ((size + 16) & ~(size_t)15);
    own_blocks[buffer]++;
    return memset(block, 0, size);
}

static size_t own_offset(const void *block)
{
    return (uintptr_t)block - (uintptr_t)own_bytes;
}

static bool is_own(const void *block)
{
    return own_offset(block) < sizeof own_bytes;
}

/* Look up the real allocator, and return false if it is not known yet. The fast paths need not call this: a
 * thread's countdown starts at zero, so its first allocation takes a slow path. */
static bool resolve(void)
{
    if (next.malloc || resolving)
        return next.malloc;
    resolving = true;
    /* Send the free() of each block of ours to the slow path, for good. */
    for (size_t offset = 0; offset < sizeof own_bytes; offset += 16)
        filter_change(&shim.filter, (char *)own_bytes + offset, UINT8_MAX);
    next.free = dlsym(RTLD_NEXT, "free");
    next.calloc = dlsym(RTLD_NEXT, "calloc");
    next.realloc = dlsym(RTLD_NEXT, "realloc");
    next.memalign = dlsym(RTLD_NEXT, "memalign");
    next.aligned_alloc = dlsym(RTLD_NEXT, "aligned_alloc");
    next.posix_memalign = dlsym(RTLD_NEXT, "posix_memalign");
    next.malloc = dlsym(RTLD_NEXT, "malloc");
    return next.malloc;
}

__attribute__((constructor)) static void resolve_before_any_thread(void)
{
    resolve();
}

static inline bool is_picked(size_t size)
{
    thread.countdown = (int64_t)((uint64_t)thread.countdown - size);
    return __builtin_expect(thread.countdown <= 0 || size >= LARGE_BLOCK, 0);
}

static void *picked(void *block, size_t size, Caller caller)
{
    const ShimHooks *hooks = shim.hooks;
    if (hooks) {
        int saved = errno;
        hooks->picked(&thread, block, size, caller);
        errno = saved;
    } else {
        thread.countdown = UNHOOKED_COUNTDOWN;
        thread.interval = 0;
    }
    return block;
}

static __attribute__((noinline)) void *allocate_slowly(size_t count, size_t size, bool is_zeroed, Caller caller)
{
    size_t bytes = __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
    if (!resolve())
        return allocate_own(FOR_DLSYM, bytes);
    void *own = thread.avoids_malloc ? allocate_own(FOR_PROBE, bytes) : NULL;
    return own ? own : picked(is_zeroed ? next.calloc(count, size) : next.malloc(size), bytes, caller);
}

EXPORT void *malloc(size_t size)
{
    return is_picked(size) ? allocate_slowly(1, size, false, CALLER) : next.malloc(size);
}

EXPORT void *calloc(size_t count, size_t size)
{
    return is_picked(count * size) ? allocate_slowly(count, size, true, CALLER) : next.calloc(count, size);
}

static void freeing(const void *block)
{
    const ShimHooks *hooks = shim.hooks;
    if (hooks)
        hooks->freeing(block);
}

static __attribute__((noinline)) void free_slowly(void *block)
{
    if (is_own(block)) {
        own_blocks[own_offset(block) / OWN_BUFFER_BYTES]--;
    } else if (block && resolve()) {
        freeing(block);
        next.free(block);
    }
}

EXPORT void free(void *block)
{
    if (__builtin_expect(filter_may_have(&shim.filter, block), 0))
        free_slowly(block);
    else
        next.free(block);
}

EXPORT void *realloc(void *block, size_t size)
{
    if ((!resolve() || thread.avoids_malloc) && !block)
        return malloc(size);
    if (is_own(block)) {
        void *moved = malloc(size);
        size_t left = sizeof own_bytes - own_offset(block);
        if (moved) {
            memmove(moved, block, size < left ? size : left);
            free(block);
        }
        return moved;
    }
    if (filter_may_have(&shim.filter, block))
        freeing(block);
    if (!is_picked(size))
        return next.realloc(block, size);
    thread.is_resizing = block != NULL;
    void *resized = picked(next.realloc(block, size), size, CALLER);
    thread.is_resizing = false;
    return resized;
}

#define ALIGNED(name)                                                                              \
    EXPORT void *name(size_t alignment, size_t size)                                               \
    {                                                                                              \
        if (!is_picked(size))                                                                      \
            return next.name(alignment, size);                                                     \
        return resolve() ? picked(next.name(alignment, size), size, CALLER) : NULL;                \
    }

ALIGNED(memalign)
ALIGNED(aligned_alloc)

EXPORT int posix_memalign(void **block, size_t alignment, size_t size)
{
    if (!is_picked(size))
        return next.posix_memalign(block, alignment, size);
    if (!resolve())
        return ENOMEM;
    int error = next.posix_memalign(block, alignment, size);
    picked(error ? NULL : *block, size, CALLER);
    return error;
}

/* The mmap wrappers call the kernel directly, which is all that libc's versions do on a 64-bit system. They
 * cannot use dlsym(): an allocator such as jemalloc maps memory while it starts, and dlsym() would re-enter it. */

static void *mapped(void *start, size_t size, int flags, Caller caller)
{
    const ShimHooks *hooks = shim.hooks;
    if (hooks && start != MAP_FAILED && (flags & MAP_ANONYMOUS) && !thread.paused)
        hooks->mapped(start, size, flags, caller);
    return start;
}

static int unmapping(void *start, size_t size)
{
    const ShimHooks *hooks = shim.hooks;
    return hooks && !thread.paused ? hooks->unmapping(start, size) : 0;
}

#define MMAP(name)                                                                                 \
    EXPORT void *name(void *at, size_t size, int protection, int flags, int file, off_t offset)    \
    {                                                                                              \
        if (flags & MAP_FIXED)                                                                     \
            unmapping(at, size);                                                                   \
        return mapped((void *)syscall(SYS_mmap, at, size, protection, flags, (long)file, offset),  \
                      size, flags, CALLER);                                                        \
    }

MMAP(mmap)
#ifndef mmap64
MMAP(mmap64)
#endif

EXPORT int munmap(void *start, size_t size)
{
    unmapping(start, size);
    return (int)syscall(SYS_munmap, start, size);
}

EXPORT void *mremap(void *start, size_t size, size_t new_size, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    void *target = flags & ~MREMAP_MAYMOVE ? va_arg(rest, void *) : NULL;
    va_end(rest);
    int kind = unmapping(start, size);
    return mapped((void *)syscall(SYS_mremap, start, size, new_size, flags, target), new_size, kind, CALLER);
}

/* Wrappers for the libc calls that create a descriptor, a thread or a process, or give a file a new name, and for
 * the call that begins a sandbox.
 *
 * close() is not wrapped. The launcher can see which descriptors are still open, and a child of vfork() closes
 * many descriptors while it still shares the program's memory, and so our tables. */
#include "interpose.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define EACH_FUNCTION(X) \
    X(socket) X(accept) X(accept4) X(dup) X(epoll_create1) X(eventfd) X(inotify_init1) \
    X(memfd_create) X(timerfd_create) X(open) X(openat) X(fcntl) X(fopen) X(open64) X(openat64) \
    X(fcntl64) X(fopen64) X(opendir) X(socketpair) X(pipe) X(pipe2) X(posix_spawn) \
    X(posix_spawnp) X(system) X(pthread_create) X(creat) X(creat64) X(mkstemp) X(mkstemp64) \
    X(mkostemp) X(mkostemp64) X(mkstemps) X(mkstemps64) X(mkostemps) X(mkostemps64) X(shm_open) \
    X(rename) X(renameat) X(renameat2) X(link) X(linkat) X(prctl)

#define DECLARE(name) static void *next_##name;
EACH_FUNCTION(DECLARE)

/* Look up the real functions at load time, because dlsym() is not safe in a signal handler or a child of
 * vfork(). */
__attribute__((constructor)) static void resolve(void)
{
#define RESOLVE(name) next_##name = dlsym(RTLD_NEXT, #name);
    EACH_FUNCTION(RESOLVE)
#ifdef __GLIBC__
    /* Before glibc 2.36, dlsym() returns the oldest version of these two, which passes an invalid executable to
     * sh instead of failing. */
    next_posix_spawn = dlvsym(RTLD_NEXT, "posix_spawn", "GLIBC_2.15") ?: next_posix_spawn;
    next_posix_spawnp = dlvsym(RTLD_NEXT, "posix_spawnp", "GLIBC_2.15") ?: next_posix_spawnp;
#endif
    dlerror();
}

/* Declare `next` as the real function. Another library's constructor may call a wrapper before resolve() has
 * run. */
#define NEXT(name, failure)                                                                        \
    __typeof__(name) *next = next_##name ? next_##name : dlsym(RTLD_NEXT, #name);                  \
    if (!next) {                                                                                   \
        errno = ENOSYS;                                                                            \
        return failure;                                                                            \
    }

static int opened_file(int descriptor, Creation creation, Caller caller)
{
    const ShimHooks *hooks = shim.hooks;
    if (hooks && descriptor >= 0) {
        int saved = errno;
        hooks->opened(descriptor, creation, caller);
        errno = saved;
    }
    return descriptor;
}

static int opened(int descriptor, Caller caller)
{
    return opened_file(descriptor, CREATES_NOTHING, caller);
}

static Creation creation_of(int flags)
{
    if ((flags & O_TMPFILE) == O_TMPFILE)
        return CREATES;
    return !(flags & O_CREAT) ? CREATES_NOTHING : flags & O_EXCL ? CREATES : MAY_CREATE;
}

static void spawning(void)
{
    const ShimHooks *hooks = shim.hooks;
    if (hooks)
        hooks->spawning();
}

#define OPENS_FILE(name, creation, parameters, arguments)                                          \
    EXPORT int name parameters                                                                     \
    {                                                                                              \
        NEXT(name, -1)                                                                             \
        return opened_file(next arguments, creation, CALLER);                                      \
    }

#define OPENS(name, parameters, arguments) OPENS_FILE(name, CREATES_NOTHING, parameters, arguments)

#ifndef __GLIBC__
#define __SOCKADDR_ARG struct sockaddr *restrict
#endif

OPENS(socket, (int domain, int type, int protocol), (domain, type, protocol))
OPENS(accept, (int from, __SOCKADDR_ARG peer, socklen_t *restrict size), (from, peer, size))
OPENS(accept4, (int from, __SOCKADDR_ARG peer, socklen_t *restrict size, int flags), (from, peer, size, flags))
OPENS(dup, (int descriptor), (descriptor))
OPENS(epoll_create1, (int flags), (flags))
OPENS(eventfd, (unsigned count, int flags), (count, flags))
OPENS(inotify_init1, (int flags), (flags))
OPENS(timerfd_create, (int clock, int flags), (clock, flags))

/* Declare `word` as the optional last argument, which is an int or a pointer. If the caller passed none, `word`
 * is garbage that the real function ignores. */
#define OPTIONAL_ARGUMENT(after)                                                                   \
    va_list rest;                                                                                  \
    va_start(rest, after);                                                                         \
    void *word = va_arg(rest, void *);                                                             \
    va_end(rest);

#define OPENS_PATH(name, ...)                                                                      \
    {                                                                                              \
        NEXT(name, -1)                                                                             \
        OPTIONAL_ARGUMENT(flags)                                                                   \
        return opened_file(next(__VA_ARGS__, flags, word), creation_of(flags), CALLER);            \
    }

#define WRAP_FCNTL(name)                                                                           \
    EXPORT int name(int descriptor, int command, ...)                                              \
    {                                                                                              \
        NEXT(name, -1)                                                                             \
        OPTIONAL_ARGUMENT(command)                                                                 \
        int result = next(descriptor, command, word);                                              \
        return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? opened(result, CALLER) : result; \
    }

#define OPENS_STREAM(name)                                                                         \
    EXPORT FILE *name(const char *restrict path, const char *restrict mode)                        \
    {                                                                                              \
        NEXT(name, NULL)                                                                           \
        FILE *stream = next(path, mode);                                                           \
        if (stream)                                                                                \
            opened_file(fileno(stream), mode[0] == 'r' ? CREATES_NOTHING : MAY_CREATE, CALLER);    \
        return stream;                                                                             \
    }

EXPORT int open(const char *path, int flags, ...) OPENS_PATH(open, path)
EXPORT int openat(int folder, const char *path, int flags, ...) OPENS_PATH(openat, folder, path)
WRAP_FCNTL(fcntl)
OPENS_STREAM(fopen)
OPENS_FILE(creat, MAY_CREATE, (const char *path, mode_t mode), (path, mode))
OPENS_FILE(mkstemp, CREATES, (char *pattern), (pattern))
OPENS_FILE(mkostemp, CREATES, (char *pattern, int flags), (pattern, flags))
OPENS_FILE(mkstemps, CREATES, (char *pattern, int suffix), (pattern, suffix))
OPENS_FILE(mkostemps, CREATES, (char *pattern, int suffix, int flags), (pattern, suffix, flags))

#ifdef __GLIBC__
EXPORT int open64(const char *path, int flags, ...) OPENS_PATH(open64, path)
EXPORT int openat64(int folder, const char *path, int flags, ...) OPENS_PATH(openat64, folder, path)
WRAP_FCNTL(fcntl64)
OPENS_STREAM(fopen64)
OPENS_FILE(creat64, MAY_CREATE, (const char *path, mode_t mode), (path, mode))
OPENS_FILE(mkstemp64, CREATES, (char *pattern), (pattern))
OPENS_FILE(mkostemp64, CREATES, (char *pattern, int flags), (pattern, flags))
OPENS_FILE(mkstemps64, CREATES, (char *pattern, int suffix), (pattern, suffix))
OPENS_FILE(mkostemps64, CREATES, (char *pattern, int suffix, int flags), (pattern, suffix, flags))
#endif

EXPORT int shm_open(const char *name, int flags, mode_t mode)
{
    /* Before glibc 2.34 the real function is in librt. An extension module loads that library for itself alone,
     * so RTLD_NEXT does not search it. */
    void *librt = next_shm_open ? NULL : dlopen("librt.so.1", RTLD_LAZY);
    if (librt)
        next_shm_open = dlsym(librt, "shm_open");
    NEXT(shm_open, -1)
    return opened_file(next(name, flags, mode), creation_of(flags), CALLER);
}

/* The parameters must include `from` and `to`. A relative `to` starts at `folder`. */
#define NAMES(name, folder, parameters, arguments)                                                 \
    EXPORT int name parameters                                                                     \
    {                                                                                              \
        NEXT(name, -1)                                                                             \
        const ShimHooks *hooks = shim.hooks;                                                       \
        if (hooks)                                                                                 \
            hooks->naming();                                                                       \
        int result = next arguments, saved = errno;                                                \
        if (hooks)                                                                                 \
            hooks->named(from, folder, result == 0 ? to : NULL);                                   \
        errno = saved;                                                                             \
        return result;                                                                             \
    }

NAMES(rename, AT_FDCWD, (const char *from, const char *to), (from, to))
NAMES(link, AT_FDCWD, (const char *from, const char *to), (from, to))
NAMES(renameat, into, (int out_of, const char *from, int into, const char *to), (out_of, from, into, to))
NAMES(linkat, into, (int out_of, const char *from, int into, const char *to, int flags),
      (out_of, from, into, to, flags))
NAMES(renameat2, into, (int out_of, const char *from, int into, const char *to, unsigned flags),
      (out_of, from, into, to, flags))

EXPORT DIR *opendir(const char *path)
{
    NEXT(opendir, NULL)
    DIR *folder = next(path);
    opened(folder ? dirfd(folder) : -1, CALLER);
    return folder;
}

static int opened_pair(int result, const int pair[2], Caller caller)
{
    if (result == 0) {
        opened(pair[0], caller);
        opened(pair[1], caller);
    }
    return result;
}

EXPORT int socketpair(int domain, int type, int protocol, int pair[2])
{
    NEXT(socketpair, -1)
    return opened_pair(next(domain, type, protocol, pair), pair, CALLER);
}

EXPORT int memfd_create(const char *name, unsigned flags)
{
    NEXT(memfd_create, -1)
    return opened_file(next(name, flags), CREATES, CALLER);
}

/* A process without privileges must give up new ones before it may add a seccomp filter in any way. */
EXPORT int prctl(int option, ...)
{
    NEXT(prctl, -1)
    unsigned long words[4];
    va_list rest;
    va_start(rest, option);
    for (int i = 0; i < 4; i++)
        words[i] = va_arg(rest, unsigned long);
    va_end(rest);
    if (option == PR_SET_NO_NEW_PRIVS || option == PR_SET_SECCOMP)
        shim.may_have_filter = 1;
    return next(option, words[0], words[1], words[2], words[3]);
}

EXPORT int pipe(int pair[2])
{
    NEXT(pipe, -1)
    return opened_pair(next(pair), pair, CALLER);
}

/* Report a pipe as a possible spawn too. vfork() cannot be wrapped, but its callers, such as `subprocess`, first
 * make a pipe through which the child reports a failed exec. */
EXPORT int pipe2(int pair[2], int flags)
{
    NEXT(pipe2, -1)
    spawning();
    return opened_pair(next(pair, flags), pair, CALLER);
}

#define SPAWNS(name)                                                                               \
    EXPORT int name(pid_t *restrict pid, const char *restrict program,                             \
                    const posix_spawn_file_actions_t *restrict actions,                            \
                    const posix_spawnattr_t *restrict options, char *const arguments[restrict],    \
                    char *const environment[restrict])                                             \
    {                                                                                              \
        NEXT(name, ENOSYS)                                                                         \
        spawning();                                                                                \
        return next(pid, program, actions, options, arguments, environment);                       \
    }

SPAWNS(posix_spawn)
SPAWNS(posix_spawnp)

EXPORT int system(const char *command)
{
    NEXT(system, -1)
    spawning();
    return next(command);
}

EXPORT int pthread_create(pthread_t *restrict thread, const pthread_attr_t *restrict options,
                          void *(*function)(void *), void *restrict argument)
{
    NEXT(pthread_create, ENOSYS)
    const ShimHooks *hooks = shim.hooks;
    ThreadStart start = {function, argument};
    if (hooks)
        start = hooks->starting_thread(start, CALLER);
    int error = next(thread, options, start.function, start.argument);
    if (error && start.function != function)
        hooks->thread_failed(start);
    return error;
}

#include "sampling/tmpfs_files.h"

#include "common/hash.h"
#include "common/pages.h"
#include "peaks/recorder.h"
#include "probe/control.h"
#include "probe/seccomp.h"

#include <fcntl.h>

#ifndef F_GET_SEALS
#define F_GET_SEALS 1034
#endif

#define LOOKUPS_PER_NEW_FILE 2
#define MOST_HALVINGS 32

/* An empty file that was changed longer ago than this was there before the call that opened it. */
#define JUST_MADE_NS 100000000

TmpfsFiles *tmpfs_files;

static size_t next_lookup, most_files;
static _Atomic int renames_under_way;

bool tmpfs_holds(int descriptor, struct stat *status)
{
    /* Only files in memory have seals. fstatfs() would tell too, but asks the server of a network file system. */
    return syscall(SYS_fcntl, descriptor, F_GET_SEALS) >= 0 && fstat(descriptor, status) == 0;
}

/* The lookups are system calls that the program did not ask for, so a process makes none if it is not watched or
 * has entered a sandbox. */
static bool may_look(void)
{
    return control && !control->probe_off && !seccomp_was_seen();
}

static bool is_same_file(const TmpfsFile *file, const struct stat *status)
{
    return file->inode == status->st_ino && tmpfs_files->mounts[file->mount].device == status->st_dev;
}

bool tmpfs_files_look_up(size_t index, struct stat *status)
{
    return lstat(tmpfs_files->paths[index], status) == 0 && is_same_file(&tmpfs_files->files[index], status);
}

static void drop(size_t index)
{
    TmpfsFiles *table = tmpfs_files;
    StackId stack = table->files[index].stack;
    if (!--table->count_by_stack[stack])
        table->halvings[stack] = 0;
    stacks_release(stack);
    if (index != --table->count) {
        table->files[index] = table->files[table->count];
        strcpy(table->paths[index], table->paths[table->count]);
    }
}

static void drop_some_deleted_files(void)
{
    for (int i = 0; i < LOOKUPS_PER_NEW_FILE && tmpfs_files->count; i++) {
        struct stat status;
        next_lookup %= tmpfs_files->count;
        /* A file that another thread is renaming is missing from its path, but is not gone. */
        if (tmpfs_files_look_up(next_lookup, &status) || renames_under_way)
            next_lookup++;
        else
            drop(next_lookup);
    }
}

static bool is_admitted(ino_t inode, StackId stack)
{
    return mix(mix(0, inode), 1) >> 32 < (uint64_t)1 << (MOST_HALVINGS - tmpfs_files->halvings[stack]);
}

static void halve_the_busiest_stack(void)
{
    TmpfsFiles *table = tmpfs_files;
    StackId busiest = table->files[0].stack;
    for (size_t i = 1; i < table->count; i++)
        if (table->count_by_stack[table->files[i].stack] > table->count_by_stack[busiest])
            busiest = table->files[i].stack;
    table->halvings[busiest] += table->halvings[busiest] < MOST_HALVINGS;
    for (size_t i = table->count; i--;)
        if (table->files[i].stack == busiest && !is_admitted(table->files[i].inode, busiest))
            drop(i);
}

/* Write the absolute path of a descriptor, or of the working folder for AT_FDCWD. Returns false if it has none
 * that fits. */
static bool read_path(int descriptor, char path[TMPFS_PATH_LIMIT])
{
    /* snprintf() is not safe in a signal handler, so the number is written by hand. */
    char link[32] = "/proc/self/fd/", *end = link + strlen(link);
    for (int rest = descriptor; rest > 9; rest /= 10)
        end++;
    for (int rest = descriptor; rest >= 0; rest = rest > 9 ? rest / 10 : -1)
        *end-- = (char)('0' + rest % 10);
    ssize_t size = readlink(descriptor == AT_FDCWD ? "/proc/self/cwd" : link, path, TMPFS_PATH_LIMIT);
    if (size <= 0 || size == TMPFS_PATH_LIMIT)
        return false;
    path[size] = '\0';
    return path[0] == '/';
}

static bool append(char path[TMPFS_PATH_LIMIT], const char *text)
{
    size_t used = strlen(path), size = strlen(text) + 1;
    if (used + size > TMPFS_PATH_LIMIT)
        return false;
    memcpy(path + used, text, size);
    return true;
}

/* Return the index of the mount on `device`, or TMPFS_MOUNT_LIMIT if there is no room for it. A new mount's point
 * is the shortest start of `path` that lies on the device. `path` has no symbolic links. */
static uint32_t find_mount(dev_t device, const char *path)
{
    uint32_t index = 0;
    while (index < tmpfs_files->mount_count && tmpfs_files->mounts[index].device != device)
        index++;
    if (index < tmpfs_files->mount_count || index == TMPFS_MOUNT_LIMIT)
        return index;
    TmpfsMount *mount = &tmpfs_files->mounts[index];
    for (const char *slash = path; slash; slash = strchr(slash + 1, '/')) {
        struct stat status;
        size_t size = MAX((size_t)(slash - path), 1);
        memcpy(mount->point, path, size);
        mount->point[size] = '\0';
        if (lstat(mount->point, &status) == 0 && status.st_dev == device) {
            mount->device = device;
            return (uint32_t)tmpfs_files->mount_count++;
        }
    }
    return TMPFS_MOUNT_LIMIT;
}

/* Return the index of the file that `status` describes, or else the number of files. */
static size_t find_file(const struct stat *status)
{
    for (size_t i = tmpfs_files->count; i--;)
        if (is_same_file(&tmpfs_files->files[i], status))
            return i;
    return tmpfs_files->count;
}

static bool is_just_made(const struct stat *status)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t age_ns = (now.tv_sec - status->st_ctim.tv_sec) * 1000000000 + now.tv_nsec - status->st_ctim.tv_nsec;
    return status->st_size == 0 && age_ns < JUST_MADE_NS;
}

void tmpfs_files_add(int descriptor, Creation creation, StackId stack)
{
    struct stat status;
    if (!may_look() || !tmpfs_holds(descriptor, &status))
        return;
    recorder_note_origin(ORIGIN_OF_FILE, stack);
    if (!status.st_nlink || (creation == MAY_CREATE && !is_just_made(&status)))
        return;
    if (!tmpfs_files && !(tmpfs_files = pages_new(sizeof *tmpfs_files)))
        return;
    TmpfsFiles *table = tmpfs_files;
    if (creation == MAY_CREATE && find_file(&status) < table->count)
        return;
    drop_some_deleted_files();
    if (table->count == TMPFS_FILE_LIMIT)
        halve_the_busiest_stack();
    if (table->count == TMPFS_FILE_LIMIT || !is_admitted(status.st_ino, stack))
        return;
    char *path = table->paths[table->count];
    uint32_t mount = read_path(descriptor, path) ? find_mount(status.st_dev, path) : TMPFS_MOUNT_LIMIT;
    if (mount == TMPFS_MOUNT_LIMIT)
        return;
    table->files[table->count++] = (TmpfsFile){status.st_ino, stacks_retain(stack), mount};
    table->count_by_stack[stack]++;
    most_files = MAX(most_files, table->count);
}

/* Give the files in a renamed folder their new paths. The caller may have spelled the old path in any way, so
 * each place where its last name occurs in a file's path is tried, and the inode decides. */
static void follow_folder(const char *old_path, char new_path[TMPFS_PATH_LIMIT])
{
    const char *end = old_path + strlen(old_path), *name;
    while (end > old_path && end[-1] == '/')
        end--;
    for (name = end; name > old_path && name[-1] != '/';)
        name--;
    size_t name_size = (size_t)(end - name), new_size = strlen(new_path);
    for (size_t i = 0; name_size && i < tmpfs_files->count; i++) {
        char *path = tmpfs_files->paths[i];
        for (char *at = path; (at = memmem(at + 1, strlen(at + 1), name, name_size));) {
            struct stat status;
            new_path[new_size] = '\0';
            if (at[-1] == '/' && at[name_size] == '/' && append(new_path, at + name_size) &&
                lstat(new_path, &status) == 0 && is_same_file(&tmpfs_files->files[i], &status)) {
                strcpy(path, new_path);
                break;
            }
        }
    }
}

static bool is_known_mount(dev_t device)
{
    for (size_t i = 0; i < tmpfs_files->mount_count; i++)
        if (tmpfs_files->mounts[i].device == device)
            return true;
    return false;
}

static void follow(const char *old_path, int folder, const char *new_path, const struct stat *status)
{
    static char path[TMPFS_PATH_LIMIT]; /* The lock guards this. */
    path[0] = '\0';
    if ((new_path[0] != '/' && !(read_path(folder, path) && append(path, "/"))) || !append(path, new_path))
        return;
    size_t index = find_file(status);
    if (index < tmpfs_files->count)
        strcpy(tmpfs_files->paths[index], path);
    else if (S_ISDIR(status->st_mode))
        follow_folder(old_path, path);
}

void tmpfs_files_naming(void)
{
    renames_under_way++;
}

void tmpfs_files_named(const char *old_path, int folder, const char *new_path)
{
    /* Look the path up before taking the lock, because it may be on a slow file system. */
    struct stat status;
    if (new_path && tmpfs_files && tmpfs_files->count && may_look() &&
        fstatat(folder, new_path, &status, AT_SYMLINK_NOFOLLOW) == 0 && is_known_mount(status.st_dev) &&
        live_samples_lock()) {
        follow(old_path, folder, new_path, &status);
        live_samples_unlock();
    }
    renames_under_way--;
}

void tmpfs_files_forget(void)
{
    while (tmpfs_files && tmpfs_files->count)
        drop(tmpfs_files->count - 1);
    renames_under_way = 0;
}

size_t tmpfs_files_resident_bytes(void)
{
    return most_files * (sizeof(TmpfsFile) + TMPFS_PATH_LIMIT);
}

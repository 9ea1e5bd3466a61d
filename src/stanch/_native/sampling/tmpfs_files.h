/* Remember the files that this process makes in a tmpfs, such as /dev/shm, and the stack that made each.
 *
 * Such a file takes memory until it is deleted, but is in no process's resident memory. A file is known by its
 * inode, so another program's file is never taken for it. Its path is kept only to look the file up again, and
 * never leaves the process.
 *
 * Deletions are not hooked, since any program may delete a file. Instead, each new file makes the table look up
 * a few older ones, and forget those that are gone. A file that another process renames counts as gone. */
#pragma once

#include "sampling/live_samples.h"

#include <sys/stat.h>

#define TMPFS_FILE_LIMIT 8192
#define TMPFS_MOUNT_LIMIT 16
#define TMPFS_PATH_LIMIT 512

typedef struct {
    ino_t inode;
    StackId stack;
    uint32_t mount; /* an index into `mounts` */
} TmpfsFile;

typedef struct {
    dev_t device;
    char point[TMPFS_PATH_LIMIT];
} TmpfsMount;

typedef struct {
    size_t count, mount_count;
    TmpfsMount mounts[TMPFS_MOUNT_LIMIT];
    TmpfsFile files[TMPFS_FILE_LIMIT];
    char paths[TMPFS_FILE_LIMIT][TMPFS_PATH_LIMIT]; /* absolute, and in the order of `files` */

    /* When the table is full, the stack with the most files keeps only half of them, and admits only half of its
     * new ones. A file stands for 2 to the power of its stack's `halvings`. */
    uint8_t halvings[STACK_LIMIT];
    uint16_t count_by_stack[STACK_LIMIT];
} TmpfsFiles;

/* NULL until the first file is made in a tmpfs. Read it under live_samples_lock(), or in the capture process. */
extern TmpfsFiles *tmpfs_files;

/* Whether `descriptor` is a plain file in a tmpfs, or a memfd. If so, this fills in `status`. Never waits for a
 * disk or a network. */
bool tmpfs_holds(int descriptor, struct stat *status);

/* Whether the file at `index` still has its path. If so, this fills in `status`. */
bool tmpfs_files_look_up(size_t index, struct stat *status);

/* Add the file behind `descriptor`, if it is in a tmpfs and the call that opened it has just made it. Needs the
 * lock. Must not call malloc, because a signal handler may open a file. */
void tmpfs_files_add(int descriptor, Creation creation, StackId stack);

/* These are hooks for the shim, and shim/shim.h describes them. The second takes the lock itself. */
void tmpfs_files_naming(void);
void tmpfs_files_named(const char *old_path, int folder, const char *new_path);

/* Call this with the lock in the child of a fork. The files so far are the parent's. */
void tmpfs_files_forget(void);

size_t tmpfs_files_resident_bytes(void);

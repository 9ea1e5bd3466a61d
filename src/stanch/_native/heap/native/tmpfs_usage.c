#include "heap/native/tmpfs_usage.h"

#include "sampling/resources.h"
#include "sampling/tmpfs_files.h"

#include <sys/vfs.h>

#define NO_MOUNT TMPFS_MOUNT_LIMIT
#define BLOCK_BYTES 512

SCRATCH Buffer tmpfs_usage;

static SCRATCH Map usage_index, seen_inodes;

static uint64_t room_left(const char *mount_point)
{
    struct statfs mount;
    bool is_limited = statfs(mount_point, &mount) == 0 && mount.f_blocks;
    return is_limited ? (uint64_t)mount.f_bavail * (uint64_t)mount.f_bsize : UINT64_MAX;
}

static void add(StackId stack, uint32_t mount, const struct stat *status, uint64_t weight)
{
    uint64_t key = (uint64_t)mount * STACK_LIMIT + stack;
    if (!map_get(&usage_index, key)) {
        const char *point = mount == NO_MOUNT ? "" : tmpfs_files->mounts[mount].point;
        *PUSH(tmpfs_usage, TmpfsUsage) = (TmpfsUsage){stack, point, 0, 0, room_left(point)};
        map_set(&usage_index, key, (uint32_t)COUNT(tmpfs_usage, TmpfsUsage));
    }
    TmpfsUsage *usage = &ITEMS(tmpfs_usage, TmpfsUsage)[map_get(&usage_index, key) - 1];
    usage->files += weight;
    usage->bytes += weight * (uint64_t)status->st_blocks * BLOCK_BYTES;
}

void tmpfs_usage_add_nameless(void)
{
    for (size_t descriptor = 0; resources && descriptor < resources->descriptor_count; descriptor++) {
        struct stat status;
        if (!resources_opened_here(descriptor) || !tmpfs_holds((int)descriptor, &status) || status.st_nlink)
            continue;
        /* Several descriptors may share a file, since Python's mmap keeps a duplicate. */
        uint64_t key = mix(mix(0, status.st_dev), status.st_ino);
        if (!map_get(&seen_inodes, key))
            add(resources->descriptors[descriptor], NO_MOUNT, &status, 1);
        map_set(&seen_inodes, key, 1);
    }
}

void tmpfs_usage_add_named(void)
{
    for (size_t i = 0; tmpfs_files && i < tmpfs_files->count; i++) {
        struct stat status;
        const TmpfsFile *file = &tmpfs_files->files[i];
        if (tmpfs_files_look_up(i, &status))
            add(file->stack, file->mount, &status, (uint64_t)1 << tmpfs_files->halvings[file->stack]);
    }
}

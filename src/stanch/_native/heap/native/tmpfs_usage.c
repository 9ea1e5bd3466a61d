#include "heap/native/tmpfs_usage.h"

#include "sampling/resources.h"
#include "sampling/tmpfs_files.h"

#include <sys/vfs.h>

#define NO_MOUNT TMPFS_MOUNT_LIMIT
#define BLOCK_BYTES 512

static uint64_t room_left(const char *mount_point)
{
    struct statfs mount;
    bool is_limited = statfs(mount_point, &mount) == 0 && mount.f_blocks;
    return is_limited ? (uint64_t)mount.f_bavail * (uint64_t)mount.f_bsize : UINT64_MAX;
}

static void add(Tmpfs *tmpfs, StackId stack, uint32_t mount, const struct stat *status, uint64_t weight)
{
    uint64_t key = (uint64_t)mount * STACK_LIMIT + stack;
    if (!map_get(&tmpfs->index, key)) {
        const char *point = mount == NO_MOUNT ? "" : tmpfs_files->mounts[mount].point;
        *PUSH(tmpfs->usages, TmpfsUsage) = (TmpfsUsage){stack, point, 0, 0, room_left(point)};
        map_set(&tmpfs->index, key, (uint32_t)COUNT(tmpfs->usages, TmpfsUsage));
    }
    TmpfsUsage *usage = &ITEMS(tmpfs->usages, TmpfsUsage)[map_get(&tmpfs->index, key) - 1];
    usage->files += weight;
    usage->bytes += weight * (uint64_t)status->st_blocks * BLOCK_BYTES;
}

void tmpfs_usage_add_nameless(Tmpfs *tmpfs)
{
    Map seen_inodes = {0};
    for (size_t descriptor = 0; resources && descriptor < resources->descriptor_count; descriptor++) {
        struct stat status;
        if (!resources_opened_here(descriptor) || !tmpfs_holds((int)descriptor, &status) || status.st_nlink)
            continue;
        /* Several descriptors may share a file, since Python's mmap keeps a duplicate. */
        uint64_t key = mix(mix(0, status.st_dev), status.st_ino);
        if (!map_get(&seen_inodes, key))
            add(tmpfs, resources->descriptors[descriptor], NO_MOUNT, &status, 1);
        map_set(&seen_inodes, key, 1);
    }
}

void tmpfs_usage_add_named(Tmpfs *tmpfs)
{
    for (size_t i = 0; tmpfs_files && i < tmpfs_files->count; i++) {
        struct stat status;
        const TmpfsFile *file = &tmpfs_files->files[i];
        if (tmpfs_files_look_up(i, &status))
            add(tmpfs, file->stack, file->mount, &status, (uint64_t)1 << tmpfs_files->halvings[file->stack]);
    }
}

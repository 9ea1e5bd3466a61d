#include "common/user_files.h"

static char own_prefixes[8192], library_prefixes[16384];

bool user_files_configure(const char *own, size_t own_size, const char *libraries, size_t libraries_size)
{
    if (own_size + 2 > sizeof own_prefixes || libraries_size + 2 > sizeof library_prefixes)
        return false;
    memcpy(own_prefixes, own, own_size);
    memcpy(library_prefixes, libraries, libraries_size);
    own_prefixes[own_size] = library_prefixes[libraries_size] = '\0';
    return true;
}

static bool has_prefix(const char *path, const char *prefixes)
{
    for (size_t size; (size = strlen(prefixes)); prefixes += size + 1)
        if (strncmp(path, prefixes, size) == 0)
            return true;
    return false;
}

bool is_user_file(const char *path)
{
    if (has_prefix(path, own_prefixes))
        return true;
    return path[0] && path[0] != '<' && !has_prefix(path, library_prefixes) &&
           !strstr(path, "/site-packages/") && !strstr(path, "/dist-packages/");
}

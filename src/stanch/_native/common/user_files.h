/* Tell the user's files from libraries, without allocating. */
#pragma once

#include "common/base.h"

/* Configure is_user_file(). The user's files are those under a prefix in `own`, and all others that are not
 * under a prefix in `libraries` or in a site-packages. Each argument is a sequence of NUL-terminated prefixes.
 * Returns false if a sequence is too long. */
bool user_files_configure(const char *own, size_t own_size, const char *libraries, size_t libraries_size);

bool is_user_file(const char *path);

/* Read Python strings, and tell the user's files from libraries, without allocating or running Python code. */
#pragma once

#include "common/compat.h"

#define TEXT_LIMIT 1024

/* Write `string` to `out` as NUL-terminated UTF-8, cut to fit, and return its length.
 * Lone surrogates are encoded like any other code point; anything but a str gives "". */
size_t text_encode(PyObject *string, char out[TEXT_LIMIT]);

bool text_equals(PyObject *string, const char *ascii);

/* Return a borrowed reference to dict[ascii], or NULL. Scans the dict, so that no __hash__ or __eq__ is called. */
PyObject *dict_lookup(PyObject *dict, const char *ascii);

/* Configure is_user_file(). The user's files are those under a prefix in `own`, and all others that are not
 * under a prefix in `libraries` or in a site-packages. Each argument is a sequence of NUL-terminated prefixes
 * that ends with an empty one. Returns false if a sequence is too long. */
bool text_set_prefixes(const char *own, size_t own_size, const char *libraries, size_t libraries_size);

bool is_user_file(const char *path);

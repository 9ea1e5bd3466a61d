/* Reading Python strings without allocating or calling into the interpreter. */
#pragma once

#include "common/compat.h"

#define TEXT_LIMIT 1024

/* Write `string` to `out` as NUL-terminated UTF-8, cut to fit, and return its length.
 * Lone surrogates are encoded like any other code point; anything but a str gives "". */
size_t text_encode(PyObject *string, char out[TEXT_LIMIT]);

bool text_equals(PyObject *string, const char *ascii);

/* The value of a str key, found without hashing or comparing any of the user's objects. */
PyObject *dict_lookup(PyObject *dict, const char *ascii);

/* Say which files are the user's: those under `own`, and any others that are not under `libraries`
 * or in a site-packages. Each is a run of NUL-terminated prefixes that ends with an empty one.
 * Returns false when they are too long. */
bool text_set_prefixes(const char *own, size_t own_size, const char *libraries, size_t libraries_size);

bool is_user_file(const char *path);

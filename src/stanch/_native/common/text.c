#include "common/text.h"

static char own_prefixes[8192], library_prefixes[16384];

size_t text_encode(PyObject *string, char out[TEXT_LIMIT])
{
    size_t used = 0;
    if (string && PyUnicode_Check(string) && PyUnicode_IS_COMPACT_ASCII(string) &&
        strnlen(PyUnicode_DATA(string), TEXT_LIMIT - 5) == (size_t)PyUnicode_GET_LENGTH(string)) {
        memcpy(out, PyUnicode_DATA(string), used = (size_t)PyUnicode_GET_LENGTH(string));
    } else if (string && PyUnicode_Check(string) && PyUnicode_IS_READY(string)) {
        int kind = PyUnicode_KIND(string);
        const void *data = PyUnicode_DATA(string);
        for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(string) && used + 5 < TEXT_LIMIT; i++) {
            Py_UCS4 point = PyUnicode_READ(kind, data, i);
            if (point < 0x80) {
                out[used++] = point ? (char)point : '?';
                continue;
            }
            int following = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
            out[used++] = (char)(0xFF80u >> following | point >> 6 * following);
            while (following--)
                out[used++] = (char)(0x80 | (point >> 6 * following & 0x3F));
        }
    }
    out[used] = '\0';
    return used;
}

bool text_equals(PyObject *string, const char *ascii)
{
    return PyUnicode_CheckExact(string) && PyUnicode_IS_COMPACT_ASCII(string) &&
           strcmp(PyUnicode_DATA(string), ascii) == 0;
}

PyObject *dict_lookup(PyObject *dict, const char *ascii)
{
    PyObject *key, *value;
    for (Py_ssize_t position = 0; dict && PyDict_Next(dict, &position, &key, &value);)
        if (text_equals(key, ascii))
            return value;
    return NULL;
}

bool text_set_prefixes(const char *own, size_t own_size, const char *libraries, size_t libraries_size)
{
    if (own_size + 2 > sizeof own_prefixes || libraries_size + 2 > sizeof library_prefixes)
        return false;
    memcpy(own_prefixes, own, own_size);
    memcpy(library_prefixes, libraries, libraries_size);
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

#include "heap/names.h"

#include "common/text.h"
#include "heap/prefetch.h"
#include "heap/tables.h"

enum { LIBRARY_NAME = 1, USER_NAME = 2 };

static SCRATCH Map known_names;
static SCRATCH Buffer codes;
static SCRATCH Bitmap seen; /* code objects already noted, and strings already learnt from libraries */

/* Caches the last answer by the address of the file's name. That is safe because a capture frees no object. */
bool is_user_code(const PyCodeObject *code)
{
    static SCRATCH PyObject *last_file;
    static SCRATCH bool answer;
    if (code->co_filename != last_file) {
        char path[TEXT_LIMIT];
        text_encode(code->co_filename, path);
        answer = is_user_file(path);
        last_file = code->co_filename;
    }
    return answer;
}

static uint64_t name_key(PyObject *name)
{
    return mix(0, (uint64_t)((PyASCIIObject *)name)->hash);
}

void names_note(PyCodeObject *code)
{
    if (bitmap_add(&seen, code))
        *PUSH(codes, PyCodeObject *) = code;
}

static void learn(PyCodeObject *code)
{
    uint32_t used_by = is_user_code(code) ? USER_NAME : LIBRARY_NAME;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(code->co_names); i++) {
        PyObject *name = PyTuple_GET_ITEM(code->co_names, i);
        if (used_by == USER_NAME || bitmap_add(&seen, name))
            map_set(&known_names, name_key(name), map_get(&known_names, name_key(name)) | used_by);
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(code->co_consts); i++)
        if (PyCode_Check(PyTuple_GET_ITEM(code->co_consts, i)))
            names_note((PyCodeObject *)PyTuple_GET_ITEM(code->co_consts, i));
}

static void prefetch_tuple(PyObject *tuple)
{
    prefetch_items(((PyTupleObject *)tuple)->ob_item, 0, PyTuple_GET_SIZE(tuple));
}

void names_learn(void)
{
    for (size_t i = 0; i < COUNT(codes, PyCodeObject *); i++) {
        PyCodeObject **code = ITEMS(codes, PyCodeObject *) + i;
        if (i + 6 < COUNT(codes, PyCodeObject *)) {
            prefetch_object(code[6]);
            prefetch(&code[6]->co_filename);
            prefetch_object(code[4]->co_names);
            prefetch_object(code[4]->co_consts);
            prefetch_tuple(code[2]->co_names);
            prefetch_tuple(code[2]->co_consts);
        }
        learn(*code);
    }
    buffer_clear(&codes);
}

static uint32_t users_of_name(PyObject *key)
{
    return PyUnicode_CheckExact(key) && ((PyASCIIObject *)key)->hash != -1 ? map_get(&known_names, name_key(key)) : 0;
}

bool is_known_name(PyObject *key)
{
    return users_of_name(key);
}

bool is_user_name(PyObject *key)
{
    return users_of_name(key) & USER_NAME;
}

bool is_interned_identifier(PyObject *key)
{
    if (!PyUnicode_CheckExact(key) || !PyUnicode_CHECK_INTERNED(key) || ((PyASCIIObject *)key)->hash == -1 ||
        !PyUnicode_GET_LENGTH(key) || PyUnicode_READ_CHAR(key, 0) <= '9')
        return false;
    if (!PyUnicode_IS_ASCII(key)) {
        for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(key); i++) {
            Py_UCS4 point = PyUnicode_READ_CHAR(key, i);
            if (point < 0x80 && point != '_' && !Py_ISALNUM(point))
                return false;
        }
        return true;
    }
    const unsigned char *letters = PyUnicode_DATA(key);
    bool is_word = true;
    for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(key); i++)
        is_word &= (letters[i] == '_') | (Py_ISALNUM(letters[i]) != 0);
    return is_word;
}

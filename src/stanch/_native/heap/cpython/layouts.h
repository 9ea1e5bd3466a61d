/* Copies of structs that CPython defines only in its .c files, and of NumPy's array. For most of the large ones,
 * heap/cpython/type_info.c checks the type's size before it trusts the copy. */
#pragma once

#include "common/compat.h"

typedef struct DequeBlock {
    struct DequeBlock *left;
    PyObject *items[64];
    struct DequeBlock *right;
} DequeBlock;

typedef struct {
    PyObject_VAR_HEAD
    DequeBlock *first, *last;
    Py_ssize_t first_index, last_index;
    size_t state;
    Py_ssize_t maxlen, free_count;
    DequeBlock *free_blocks[16];
    PyObject *weakrefs;
} Deque;

typedef struct OrderedDictNode {
    PyObject *key;
    Py_hash_t hash;
    struct OrderedDictNode *next, *previous;
} OrderedDictNode;

typedef struct {
    PyDictObject dict;
    OrderedDictNode *first, *last, **index;
    Py_ssize_t index_size;
    void *resize_sentinel;
    size_t state;
    PyObject *attributes, *weakrefs;
} OrderedDict;

typedef struct LruLink {
    PyObject_HEAD
    struct LruLink *previous, *next;
    Py_hash_t hash;
    PyObject *key, *result;
} LruLink;

typedef struct {
    LruLink root;
    void *wrapper;
    int typed;
    PyObject *cache;
    Py_ssize_t hits;
    PyObject *function;
    Py_ssize_t maxsize, misses;
    PyObject *keyword_mark, *link_type, *info_type, *attributes, *weakrefs;
} LruCache;

typedef struct {
    PyObject_VAR_HEAD
    char *items;
    Py_ssize_t allocated;
    const struct {
        char typecode;
        int item_size;
    } *format;
    PyObject *weakrefs;
    Py_ssize_t exports;
} Array;

typedef struct {
    PyObject_HEAD
    PyObject *buffer;
    Py_ssize_t position, length;
    PyObject *attributes, *weakrefs;
    Py_ssize_t exports;
} BytesIO;

typedef struct {
    PyObject_HEAD
    Py_UCS4 *buffer;
    Py_ssize_t position, length;
    size_t allocated;
    int state;
#if PY_314
    _PyUnicodeWriter *writer;
#elif PY_312
    _PyUnicodeWriter writer[1];
#else
    PyObject *large_parts, *small_parts;
#endif
} StringIO;

/* A bitmap or collision node of the trie behind contextvars: keys and values alternate, and a
 * NULL key stands before a child node. */
typedef struct {
    PyObject_VAR_HEAD
    uint32_t bitmap_or_hash;
    PyObject *slots[1];
} HamtPairs;

typedef struct {
    PyObject_HEAD
    PyObject *children[32];
} HamtArray;

/* The start of numpy.ndarray, which is part of NumPy's ABI. */
typedef struct {
    PyObject_HEAD
    char *data;
    int dimension_count;
    void *dimensions, *strides;
    PyObject *base;
} NumpyArray;

/* The start of both _socket.socket and _io.FileIO. */
typedef struct {
    PyObject_HEAD
    int descriptor;
} Descriptor;

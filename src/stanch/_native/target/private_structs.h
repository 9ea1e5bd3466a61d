/* Copies of structs that CPython defines only in its .c files, and of some libraries'. For most of the large ones,
 * heap/cpython/type_info.c checks the type's size before it trusts the copy. Read them with MEMBER(). */
#pragma once

#include "common/base.h"

#define OBJECT_HEAD uint64_t references, type
#define VARIABLE_HEAD uint64_t references, type, size
#define DEQUE_BLOCK_ITEMS 64

typedef struct {
    Address left, items[DEQUE_BLOCK_ITEMS], right;
} DequeBlock;

typedef struct {
    VARIABLE_HEAD;
    Address first, last;
    int64_t first_index, last_index, state, maxlen, free_count;
    Address free_blocks[16], weakrefs;
} Deque;

typedef struct {
    Address key, hash, next, previous;
} OrderedDictNode;

typedef struct {
    OBJECT_HEAD, dict_fields[4];
    Address first, last, index;
    int64_t index_size, resize_sentinel, state;
    Address attributes, weakrefs;
} OrderedDict;

typedef struct {
    OBJECT_HEAD;
    Address previous, next, hash, key, result;
} LruLink;

typedef struct {
    LruLink root;
    Address wrapper, typed, cache, hits, function;
    int64_t maxsize, misses;
    Address keyword_mark, link_type, info_type, attributes, weakrefs;
} LruCache;

typedef struct {
    VARIABLE_HEAD;
    Address items, allocated, format, weakrefs, exports;
} Array;

/* What an Array's `format` points to. */
typedef struct {
    char typecode;
    int item_size;
} ArrayFormat;

typedef struct {
    OBJECT_HEAD;
    Address buffer, position, length, attributes, weakrefs, exports;
} BytesIO;

typedef struct {
    OBJECT_HEAD;
    Address buffer, position, length, allocated;
    int state;
    /* In 3.11 these are two lists of strings. In 3.12 and 3.13 a writer begins here, and later a pointer to one. */
    Address accumulator[2];
} StringIO;

/* A queue.SimpleQueue from 3.13 on. Earlier ones keep their items in a list. */
typedef struct {
    OBJECT_HEAD;
    Address has_waiters, put_index, get_index, items, capacity, count, weakrefs;
} SimpleQueue;

/* A bitmap or collision node of the trie behind contextvars: keys and values alternate, and a
 * NULL key stands before a child node. */
typedef struct {
    VARIABLE_HEAD;
    Address bitmap_or_hash, slots[1];
} HamtPairs;

typedef struct {
    OBJECT_HEAD;
    Address children[32];
} HamtArray;

/* The start of numpy.ndarray, which is part of NumPy's ABI. */
typedef struct {
    OBJECT_HEAD;
    Address data, dimension_count, dimensions, strides, base, element_type;
} NumpyArray;

/* The starts of a memoryview, and of the buffer that it shares with the views that are cut from it. */
typedef struct {
    VARIABLE_HEAD;
    Address buffer, hash, flags, exports, data, exporter, length;
} MemoryView;

typedef struct {
    OBJECT_HEAD;
    Address flags, exports, data, exporter, length;
} ManagedBuffer;

/* A greenlet.greenlet from release 2 on, as its public header has it. */
typedef struct {
    OBJECT_HEAD;
    Address weakrefs, attributes, state;
} Greenlet;

/* The start of both _socket.socket and _io.FileIO. */
typedef struct {
    OBJECT_HEAD;
    int descriptor;
} Descriptor;

/* A PyMemberDef, which is part of the stable ABI. */
typedef struct {
    Address name;
    int kind;
    int64_t offset;
    int flags;
    Address doc;
} MemberDefinition;

enum { MEMBER_IS_OBJECT = 6, MEMBER_IS_REQUIRED_OBJECT = 16 };

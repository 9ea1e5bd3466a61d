/* Classify objects: what a report calls them (their shape and family), and how the walk reads them. */
#pragma once

#include "heap/cpython/layouts.h"

/* The broad kind of an object. Stored in checkpoints: _model/checkpoint.py has the same numbers. */
typedef enum {
    FAMILY_OTHER,
    FAMILY_CONTAINER,
    FAMILY_TEXT, /* str, bytes and the buffers */
    FAMILY_LRU_CACHE,
    FAMILY_CLASS,
    FAMILY_FUNCTION,
    FAMILY_METHOD,
    FAMILY_FRAME,
    FAMILY_TASK,
    FAMILY_THREAD,
    FAMILY_WEAKREF,
    FAMILY_WEAK_CONTAINER,
    FAMILY_EXCEPTION,
    FAMILY_LOOP,
    FAMILY_MODULE,
    FAMILY_TRACEBACK,
    FAMILY_TENSOR,
    FAMILY_TENSOR_WITH_GRAPH,
} Family;

typedef enum {
    READ_SCALAR, /* refers to nothing: numbers, None */
    READ_STR,
    READ_BYTES,
    READ_OPAQUE, /* a C type that is known only through tp_traverse and its members */
    READ_BASE_OBJECT, /* the type `object`, as the base of a class written in Python */
    READ_DICT,
    READ_ORDERED_DICT,
    READ_LIST,
    READ_TUPLE,
    READ_SET,
    READ_DEQUE,
    READ_LRU_CACHE,
    READ_BYTEARRAY,
    READ_ARRAY,
    READ_BYTES_IO,
    READ_STRING_IO,
    READ_CLASS,
    READ_FUNCTION,
    READ_CODE,
    READ_FRAME,
    READ_GENERATOR,
    READ_TRACEBACK,
    READ_EXCEPTION,
    READ_CONTEXT,
    READ_THREAD_LOCAL,
    READ_WEAKREF,
    READ_MODULE,
    READ_FD_OWNER,
    READ_NUMPY_ARRAY,
    READ_TORCH_TENSOR,
} Reader;

typedef uint32_t ShapeId;
#define SHAPE_NONE 0

/* A shape is what a report calls an object: the name of its type or, for a module, class, function or frame, its
 * own name. Checkpoints store shapes. Equal names give one shape, even for a class that is created many times. */
typedef struct {
    const char *module, *name;
    uint8_t family;
    bool is_user;
} Shape;

typedef struct {
    PyTypeObject *base; /* the nearest ancestor written in C */
    ShapeId shape;
    uint8_t reader, family, preheader;
    bool is_leaf;   /* has no attributes or items to follow */
    bool has_slots;
} TypeInfo;

void type_info_init(void);

/* Record a module whose globals are `dict`, and return its shape. Functions and frames get their module's name
 * from this record, and classes get `is_user`. */
ShapeId type_info_add_module(PyObject *name, PyObject *dict, bool is_user);

TypeInfo type_info(PyTypeObject *type);
/* Whether type_info() has seen a type at `address`. The address may be any word, and is not dereferenced. */
bool is_known_type(const void *address);

ShapeId shape_of(PyObject *object, TypeInfo info);
ShapeId shape_of_frame(Frame *frame);

/* Return the shape "*" of the same family, which replaces `shape` where a node has too many shapes to list. */
ShapeId shape_wildcard(ShapeId shape);
const Shape *shape_get(ShapeId id);

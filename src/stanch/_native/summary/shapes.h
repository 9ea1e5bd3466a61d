/* A shape is what a report calls an object: the name of its type or, for a module, class, function or frame, its
 * own name. Checkpoints store shapes. Equal names give one shape, even for a class that is created many times. */
#pragma once

#include "heap/runtime/tables.h"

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
    FAMILY_QUEUE,
    FAMILY_GREENLET,
    FAMILY_COUNT,
} Family;

typedef uint32_t ShapeId;
#define SHAPE_NONE 0

typedef struct {
    const char *module, *name;
    uint8_t family;
    bool is_user;
} Shape;

typedef struct {
    Buffer all;
    Map by_hash;
    size_t name_bytes;
    ShapeId wildcards[FAMILY_COUNT];
} Shapes;

void shapes_init(Shapes *shapes);

/* The two texts are copied. */
ShapeId shapes_add(Shapes *shapes, Family family, const char *module, const char *name, bool is_user);

/* Return the shape "*" of the same family, which replaces `shape` where a node has too many shapes to list. */
ShapeId shape_wildcard(Shapes *shapes, ShapeId shape);

static inline const Shape *shape_get(const Shapes *shapes, ShapeId id)
{
    return &ITEMS(shapes->all, Shape)[id];
}

static inline uint64_t hash_text(const char *text)
{
    return hash_bytes(text, strlen(text));
}

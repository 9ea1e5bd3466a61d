/* Classify objects: what a report calls them (their shape and family), and how the walk reads them. */
#pragma once

#include "heap/cpython/names.h"
#include "summary/shapes.h"
#include "target/private_structs.h"

typedef enum {
    READ_SCALAR, /* refers to nothing: numbers, None */
    READ_STR,
    READ_BYTES,
    READ_OPAQUE, /* a C type that is known only through its referents and its members */
    READ_BASE_OBJECT, /* the type `object`, as the base of a class written in Python */
    READ_DICT,
    READ_ORDERED_DICT,
    READ_LIST,
    READ_TUPLE,
    READ_SET,
    READ_DEQUE,
    READ_SIMPLE_QUEUE,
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
    READ_MEMORY_VIEW,
    READ_GREENLET,
} Reader;

typedef struct {
    Address type;
    Address base; /* the nearest ancestor written in C */
    uint32_t basic_size, item_size;
    /* CPython reuses the blocks of objects up to this size through a free list, without telling the allocator. */
    uint32_t largest_recycled;
    ShapeId shape;
    uint8_t reader, family, preheader;
    bool is_leaf; /* has no attributes or items to follow */
    bool has_slots, has_attributes, is_heap_type, is_int, base_has_gc;
} TypeInfo;

#define RECENT_TYPES 1024

typedef struct {
    const Target *target;
    Shapes *shapes;
    Names *names;
    Buffer infos; /* pointers to them */
    Map info_by_type, module_by_dict, module_by_name;
    struct {
        Address type;
        const TypeInfo *info;
    } recent[RECENT_TYPES];
    struct {
        uint64_t key;
        ShapeId id;
    } recent_codes[RECENT_TYPES];
    TypeInfo spare; /* for the types that no longer fit in `infos` */
} Types;

/* Record a module whose globals are `dict`, and return its shape. Functions and frames get their module's name
 * from this record, and classes get `is_user`. */
ShapeId types_add_module(Types *types, Address name, Address dict, bool is_user);

const TypeInfo *type_info_slowly(Types *types, Address type);

static inline const TypeInfo *type_info(Types *types, Address type)
{
    size_t slot = mix(0, address_key(type)) % RECENT_TYPES;
    return LIKELY(types->recent[slot].type == type && type) ? types->recent[slot].info : type_info_slowly(types, type);
}

/* Whether type_info() has seen a type at `address`. The address may be any word, and is not read. */
static inline bool is_known_type(const Types *types, Address address)
{
    return may_be_pointer(address) && address % WORD_BYTES == 0 &&
           (types->recent[mix(0, address_key(address)) % RECENT_TYPES].type == address ||
            map_get(&types->info_by_type, address_key(address)));
}

ShapeId shape_of(Types *types, Address object, const TypeInfo *info);
ShapeId shape_of_frame(Types *types, Address frame);

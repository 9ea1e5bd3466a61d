/* Read the headers of the target's objects, and its built-in containers, without calling any of its code. */
#pragma once

#include "target/target.h"

static inline Address type_of(const Target *target, Address object)
{
    return memory_word(&target->memory, object + OBJECT_TYPE);
}

/* Whether `object`, which may be NULL, has exactly the type that Symbols calls `symbol`. */
#define IS_EXACTLY(target, object, symbol) has_type(target, object, (target)->symbols.symbol)

static inline bool has_type(const Target *target, Address object, Address type)
{
    return object && memory_can_read(&target->memory, object + OBJECT_TYPE) && type_of(target, object) == type;
}

static inline bool type_has(const Target *target, Address type, uint64_t flags)
{
    return WORD(target, type, type.flags) & flags;
}

static inline bool inherits(const Target *target, Address type, Address ancestor)
{
    for (int depth = 0; type && type != ancestor && depth < 1000; depth++)
        type = WORD(target, type, type.base);
    return type && type == ancestor;
}

/* Return ob_size: the length of a tuple, a list, a deque or a bytes object. */
static inline size_t size_of(const Target *target, Address object)
{
    return memory_word(&target->memory, object + OBJECT_SIZE);
}

static inline uint32_t references_to(const Target *target, Address object)
{
    return (uint32_t)memory_word(&target->memory, object);
}

/* Return the reference count of memory that may hold an object: 0 if it is on a free list, and -1 if the count
 * is too large to be real. */
static inline int64_t apparent_references(const Target *target, Address object)
{
    uint64_t word = memory_search_word(&target->memory, object);
    /* From 3.14 on, a free list is linked through this word. A pointer sets bits 32 to 47, which a count does not. */
    if (is_at_least(target, 14))
        return (uint16_t)(word >> 32) ? 0 : (uint32_t)word;
    /* An extension that was built for the stable ABI of 3.11 also counts references to immortal objects. */
    return word >> 33 ? -1 : (int64_t)word;
}

/* Return the bytes between the start of an object's block and the object. */
static inline size_t preheader_size(const Target *target, Address type)
{
    return (type_has(target, type, TYPE_HAS_GC) ? GC_HEADER_BYTES : 0) +
           (type_has(target, type, target->layout.flags.preheader) ? 2 * WORD_BYTES : 0);
}

static inline size_t int_digits(const Target *target, Address object)
{
    size_t size = size_of(target, object);
    return is_at_least(target, 12) ? size >> 3 : (int64_t)size < 0 ? -size : size;
}

/* Return the value of an int if it is positive and has one digit, and otherwise 0. */
static inline uint32_t small_positive_int(const Target *target, Address object)
{
    /* From 3.12 the size is a tag, in which the third bit may mark an integer that the interpreter caches. */
    bool is_small = is_at_least(target, 12) ? (size_of(target, object) & ~4) == 1 << 3 : size_of(target, object) == 1;
    return is_small ? (uint32_t)memory_int(&target->memory, object + OBJECT_SIZE + WORD_BYTES) : 0;
}

static inline Address tuple_items(const Target *target, Address tuple)
{
    return tuple + target->layout.tuple.items;
}

static inline Address tuple_item(const Target *target, Address tuple, size_t index)
{
    return word_at(target, tuple_items(target, tuple), index);
}

/* Return the length of `tuple`, or 0 if it is NULL or no tuple. */
static inline size_t tuple_length(const Target *target, Address tuple)
{
    return IS_EXACTLY(target, tuple, tuple) ? size_of(target, tuple) : 0;
}

/* The bytes in a dict's table of keys. Returns 0 if its header contradicts itself, as that of a freed table may. */
size_t keys_size(const Target *target, Address keys);

/* A position in a dict, or in the attributes that an instance keeps without a dict. */
typedef struct {
    Address key, value;
    size_t left;        /* the entries still to be read, deleted ones included */
    Address next_key;   /* where the next entry's key lies */
    Address next_value; /* and its value, which follows the key unless the dict is split */
    uint32_t key_step, value_step;
} Entry;

/* `values` is 0 unless the dict is split. */
Entry first_entry_of_keys(const Target *target, Address keys, Address values);

static inline Entry first_entry(const Target *target, Address dict)
{
    return first_entry_of_keys(target, WORD(target, dict, dict.keys), WORD(target, dict, dict.values));
}

static inline bool next_entry(const Target *target, Entry *entry)
{
    for (entry->value = 0; !entry->value && entry->left; entry->left--) {
        entry->key = memory_word(&target->memory, entry->next_key);
        entry->value = entry->key ? memory_word(&target->memory, entry->next_value) : 0;
        entry->next_key += entry->key_step;
        entry->next_value += entry->value_step;
    }
    return entry->value;
}

/* Loop over a dict's `entry.key` and `entry.value`. */
#define EACH_ENTRY(entry, target, dict) for (Entry entry = first_entry(target, dict); next_entry(target, &entry);)

/* Return the globals of `module`, or 0 if it is NULL or no module. */
Address module_dict(const Target *target, Address module);

/* An instance keeps its attributes in a dict, or in bare values whose keys its class holds. Either may be 0. */
typedef struct {
    Address dict, values;
} Attributes;

Attributes attributes_of(const Target *target, Address object);

/* Return the block that a split dict's values were allocated in, or 0 if they lie inside their object. */
Address values_block(const Target *target, Address values);

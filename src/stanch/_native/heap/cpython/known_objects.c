#include "heap/cpython/known_objects.h"

#include "target/collector.h"

#define MOST_METACLASSES 16

static inline bool has_live_header(const Target *target, Address word, size_t size)
{
    return word % WORD_BYTES == 0 && memory_can_read(&target->memory, word) &&
           apparent_references(target, word) > 0 && memory_can_read(&target->memory, word + size - 1);
}

static bool is_ready_type(const Target *target, Address type, uint64_t flags)
{
    return has_live_header(target, type, target->layout.type.base + WORD_BYTES) &&
           (WORD(target, type, type.flags) & (TYPE_IS_READY | flags)) == (TYPE_IS_READY | flags);
}

/* Follow the metaclass's bases and not its own type, which may be itself, as with the sentinels of h11. */
static bool looks_like_type(const Target *target, Address type)
{
    Address metaclass = is_ready_type(target, type, 0) ? type_of(target, type) : 0;
    for (int depth = 0; depth < MOST_METACLASSES && is_ready_type(target, metaclass, TYPE_IS_METACLASS); depth++) {
        if (metaclass == target->symbols.type)
            return true;
        metaclass = WORD(target, metaclass, type.base);
    }
    return false;
}

static inline bool has_object_header(Types *types, Address word)
{
    const Target *target = types->target;
    if (!has_live_header(target, word, word % 16 ? OBJECT_HEADER_BYTES : 1))
        return false;
    Address type = type_of(target, word);
    return is_known_type(types, type) || looks_like_type(target, type);
}

/* Whether the words before an object are a header of the collector's. An instance of a class is always tracked. */
static bool has_collectors_header(const KnownObjects *known, Address object, Address type)
{
    const Target *target = known->types->target;
    Address link = object - GC_HEADER_BYTES;
    if (bitmap_has(&known->tracked, object))
        return true;
    if (object % 16 || !memory_can_read(&target->memory, link))
        return false;
    Address next = next_link(target, link);
    if (!next)
        return !previous_link(target, link) && !type_has(target, type, TYPE_IS_HEAP_TYPE);
    return memory_can_read(&target->memory, next + WORD_BYTES) && memory_can_read(&target->memory, next) &&
           previous_link(target, next) == link;
}

/* Other structs also begin with a small number and a class, as one of Rust's that counts its references does. In a
 * program that is not position-independent, even a pointer is small enough to pass for a count. */
bool looks_like_object(KnownObjects *known, Address word)
{
    const Target *target = known->types->target;
    if (!has_object_header(known->types, word))
        return false;
    Address count = (Address)apparent_references(target, word), type = type_of(target, word);
    if (count % WORD_BYTES == 0 && memory_can_read(&target->memory, count))
        return false;
    if (type_has(target, type, TYPE_IS_METACLASS))
        return looks_like_type(target, word);
    return !type_has(target, type, TYPE_HAS_GC) || has_collectors_header(known, word, type);
}

bool is_live_object(Types *types, Address object)
{
    if (IS_INSIDE || LIKELY(has_object_header(types, object)))
        return true;
    memory_forget(&types->target->memory, object - GC_HEADER_BYTES, GC_HEADER_BYTES + OBJECT_HEADER_BYTES);
    return has_object_header(types, object);
}

/* Each possible offset is accepted only if it holds a known type whose objects start at that offset in their
 * blocks. */
Address object_in_sample(Types *types, const Sample *sample)
{
    const Target *target = types->target;
    for (size_t offset = 0; offset <= 32 && offset + OBJECT_HEADER_BYTES <= sample->size; offset += 16) {
        Address object = (Address)sample->block + offset, type = type_of(target, object);
        if (is_known_type(types, type) && type_info(types, type)->preheader == offset &&
            apparent_references(target, object) >= 0)
            return object;
    }
    return 0;
}

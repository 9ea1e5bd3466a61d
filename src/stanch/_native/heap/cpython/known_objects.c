#include "heap/cpython/known_objects.h"

#include "target/objects.h"

#define MOST_METACLASSES 8

static bool has_live_header(const Target *target, Address word, size_t size)
{
    return word % WORD_BYTES == 0 && memory_can_read(&target->memory, word) &&
           apparent_references(target, word) > 0 && memory_can_read(&target->memory, word + size - 1);
}

static bool looks_like_type(const Target *target, Address type)
{
    uint64_t wanted = TYPE_IS_READY;
    for (int depth = 0; depth < MOST_METACLASSES; depth++, wanted |= TYPE_IS_METACLASS) {
        if (!has_live_header(target, type, target->layout.type.flags + WORD_BYTES) ||
            (WORD(target, type, type.flags) & wanted) != wanted)
            return false;
        if ((type = type_of(target, type)) == target->symbols.type)
            return true;
    }
    return false;
}

bool looks_like_object(Types *types, Address word)
{
    const Target *target = types->target;
    if (!has_live_header(target, word, OBJECT_HEADER_BYTES))
        return false;
    Address type = type_of(target, word);
    return is_known_type(types, type) || looks_like_type(target, type);
}

bool is_live_object(Types *types, Address object)
{
    if (is_inside(types->target) || LIKELY(looks_like_object(types, object)))
        return true;
    memory_forget(&types->target->memory, object - GC_HEADER_BYTES, GC_HEADER_BYTES + OBJECT_HEADER_BYTES);
    return looks_like_object(types, object);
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

#include "target/objects.h"

enum { KEYS_GENERAL, KEYS_OF_STRINGS, KEYS_SPLIT };

#define LARGEST_LOG2_SIZE 34

/* A general entry is a hash, a key and a value. The others lack the hash. */
static size_t entry_size(const Target *target, Address keys)
{
    return (BYTE(target, keys, keys.kind) == KEYS_GENERAL ? 3 : 2) * WORD_BYTES;
}

size_t keys_size(const Target *target, Address keys)
{
    unsigned log2_size = BYTE(target, keys, keys.log2_size), log2_bytes = BYTE(target, keys, keys.log2_index_bytes);
    if (log2_size > LARGEST_LOG2_SIZE || log2_bytes - log2_size > 3 || BYTE(target, keys, keys.kind) > KEYS_SPLIT)
        return 0;
    size_t room = ((size_t)2 << log2_size) / 3;
    if (WORD(target, keys, keys.entry_count) > room || WORD(target, keys, keys.usable) > room)
        return 0;
    return target->layout.keys.indices + ((size_t)1 << log2_bytes) + room * entry_size(target, keys);
}

Entry first_entry_of_keys(const Target *target, Address keys, Address values)
{
    if (!IS_INSIDE && !keys_size(target, keys))
        target->memory.source->fail();
    uint32_t step = (uint32_t)entry_size(target, keys);
    Address entries = keys + target->layout.keys.indices + ((size_t)1 << BYTE(target, keys, keys.log2_index_bytes));
    Address first_key = entries + step - 2 * WORD_BYTES;
    return (Entry){.left = WORD(target, keys, keys.entry_count),
                   .next_key = first_key,
                   .next_value = values ? values + target->layout.values.items : first_key + WORD_BYTES,
                   .key_step = step,
                   .value_step = values ? WORD_BYTES : step};
}

Address module_dict(const Target *target, Address module)
{
    bool is_module = module && inherits(target, type_of(target, module), target->symbols.module);
    return is_module ? WORD(target, module, module.dict) : 0;
}

static Address dict_at_offset(const Target *target, Address object, Address type)
{
    int64_t offset = (int64_t)WORD(target, type, type.dict_offset);
    if (offset >= 0)
        return offset ? memory_word(&target->memory, object + (Address)offset) : 0;
    /* A negative offset counts from the end of an object of variable size. */
    size_t items = type_has(target, type, TYPE_IS_INT) ? int_digits(target, object) : size_of(target, object);
    size_t size = WORD(target, type, type.basic_size) + items * WORD(target, type, type.item_size);
    return memory_word(&target->memory, object + ((size + 7) & ~(size_t)7) + (Address)offset);
}

Attributes attributes_of(const Target *target, Address object)
{
    Address type = type_of(target, object);
    if (!type_has(target, type, TYPE_HAS_MANAGED_DICT))
        return (Attributes){dict_at_offset(target, object, type), 0};
    Address dict = memory_word(&target->memory, object - 3 * WORD_BYTES);
    if (!is_at_least(target, 12))
        return (Attributes){dict, memory_word(&target->memory, object - 4 * WORD_BYTES)};
    if (!is_at_least(target, 13))
        return dict & 1 ? (Attributes){0, dict + 1} : (Attributes){dict, 0};
    if (dict || !type_has(target, type, target->layout.flags.inline_values))
        return (Attributes){dict, 0};
    Address values = object + WORD(target, type, type.basic_size);
    return (Attributes){0, BYTE(target, values, values.valid) ? values : 0};
}

Address values_block(const Target *target, Address values)
{
    if (is_at_least(target, 13))
        return BYTE(target, values, values.embedded) ? 0 : values;
    return values - memory_byte(&target->memory, values - 1);
}

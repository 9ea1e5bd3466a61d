#include "heap/cpython/sizes.h"

#include "heap/cpython/containers.h"
#include "target/frames.h"
#include "target/strings.h"

#define RECYCLED_KEYS_LOG2 3
#define MOST_SHARED_KEYS 256

static size_t str_size(const Target *target, Address object, const TypeInfo *info)
{
    Str str = str_fields(target, object);
    return str.is_compact ? str.data - object + (str.length + 1) * str.kind : info->basic_size;
}

static size_t frame_words(const Target *target, Address frame)
{
    Address code = frame ? frame_code(target, frame) : 0;
    return IS_EXACTLY(target, code, code) ? target->layout.frame.size / WORD_BYTES + frame_slot_limit(target, code) : 0;
}

/* Return the number of items in a variable-sized object. Generators, frames and ints do not keep it in ob_size. */
static size_t item_count(const Target *target, Address object, const TypeInfo *info)
{
    if (info->reader == READ_GENERATOR)
        return frame_words(target, generator_frame(target, object));
    if (info->reader == READ_FRAME)
        return frame_words(target, WORD(target, object, frame_object.frame));
    size_t count = info->is_int ? int_digits(target, object) : size_of(target, object);
    return count >> 40 ? 0 : count;
}

size_t object_size(const Target *target, Address object, const TypeInfo *info)
{
    if (info->reader == READ_STR)
        return info->preheader + str_size(target, object, info);
    if (info->reader == READ_CLASS && !type_has(target, object, TYPE_IS_HEAP_TYPE))
        return 0;
    size_t items = info->item_size ? item_count(target, object, info) * info->item_size : 0;
    return info->preheader + info->basic_size + items;
}

static void charge_str_buffers(Ledger *ledger, const Target *target, Owner owner, Address object)
{
    Str str = str_fields(target, object);
    if (str.is_compact && str.is_ascii)
        return;
    if (!str.is_compact && str.data)
        ledger_charge(ledger, owner, str.data, (str.length + 1) * str.kind);
    Address utf8 = WORD(target, object, str.utf8);
    if (utf8 && utf8 != str.data)
        ledger_charge(ledger, owner, utf8, WORD(target, object, str.utf8_length) + 1);
}

static void charge_keys(Ledger *ledger, const Target *target, Owner owner, Address keys)
{
    unsigned log2_size = BYTE(target, keys, keys.log2_size);
    if (log2_size == RECYCLED_KEYS_LOG2)
        ledger_charge_recycled(ledger, owner, keys, keys_size(target, keys));
    else if (log2_size > RECYCLED_KEYS_LOG2)
        ledger_charge(ledger, owner, keys, keys_size(target, keys));
}

void charge_values(Ledger *ledger, Owner owner, Address values, Address keys)
{
    const Target *target = ledger->summary->target;
    size_t slots = MIN(WORD(target, keys, keys.entry_count) + WORD(target, keys, keys.usable), MOST_SHARED_KEYS);
    ledger_charge(ledger, owner, values_block(target, values), slots * (WORD_BYTES + 1) + WORD_BYTES);
}

static void charge_dict(Ledger *ledger, const Target *target, Owner owner, Address dict)
{
    Address values = WORD(target, dict, dict.values), keys = WORD(target, dict, dict.keys);
    if (values)
        charge_values(ledger, owner, values, keys);
    else
        charge_keys(ledger, target, owner, keys);
}

/* From outside, the links are counted but not followed, as a busy cache reorders them all the time. */
static void charge_order(Ledger *ledger, const Target *target, Owner owner, Address dict)
{
    size_t index_bytes = MEMBER(target, dict, OrderedDict, index_size) * WORD_BYTES;
    ledger_charge(ledger, owner, MEMBER(target, dict, OrderedDict, index), index_bytes);
    Address link = IS_INSIDE ? MEMBER(target, dict, OrderedDict, first) : 0;
    for (size_t left = MIN(WORD(target, dict, dict.used), index_bytes / WORD_BYTES); left; left--) {
        ledger_charge(ledger, owner, link, sizeof(OrderedDictNode));
        link = link ? MEMBER(target, link, OrderedDictNode, next) : 0;
    }
}

static void charge_deque(Ledger *ledger, const Target *target, Owner owner, Address deque)
{
    EACH_DEQUE_PART(part, target, deque)
        ledger_charge(ledger, owner, part.block, sizeof(DequeBlock));
    size_t spare_count = MIN(MEMBER(target, deque, Deque, free_count), LENGTH(((Deque *)0)->free_blocks));
    for (size_t i = 0; i < spare_count; i++)
        ledger_charge(ledger, owner, word_at(target, deque + offsetof(Deque, free_blocks), i), 0);
}

static void charge_array(Ledger *ledger, const Target *target, Owner owner, Address array)
{
    Address format = MEMBER(target, array, Array, format);
    size_t item_size = (uint8_t)memory_int(&target->memory, format + offsetof(ArrayFormat, item_size));
    ledger_charge(ledger, owner, MEMBER(target, array, Array, items), size_of(target, array) * item_size);
}

static void charge_buffers(Ledger *ledger, const Target *target, Owner owner, Address object, const TypeInfo *info)
{
    switch (info->reader) {
    case READ_STR:
        charge_str_buffers(ledger, target, owner, object);
        break;
    case READ_ORDERED_DICT:
        charge_order(ledger, target, owner, object);
        charge_dict(ledger, target, owner, object);
        break;
    case READ_DICT:
        charge_dict(ledger, target, owner, object);
        break;
    case READ_LIST:
        ledger_charge(ledger, owner, WORD(target, object, list.items), size_of(target, object) * WORD_BYTES);
        break;
    case READ_SET:
        if (WORD(target, object, set.table) != object + target->layout.set.small_table)
            ledger_charge(ledger, owner, WORD(target, object, set.table), set_slots(target, object) * 2 * WORD_BYTES);
        break;
    case READ_DEQUE:
        charge_deque(ledger, target, owner, object);
        break;
    case READ_SIMPLE_QUEUE:
        ledger_charge(ledger, owner, MEMBER(target, object, SimpleQueue, items),
                      MEMBER(target, object, SimpleQueue, count) * WORD_BYTES);
        break;
    case READ_BYTEARRAY:
        ledger_charge(ledger, owner, WORD(target, object, bytearray.block), size_of(target, object));
        break;
    case READ_ARRAY:
        charge_array(ledger, target, owner, object);
        break;
    case READ_CLASS:
        if (type_has(target, object, TYPE_IS_HEAP_TYPE) && WORD(target, object, heap_type.keys))
            charge_keys(ledger, target, owner, WORD(target, object, heap_type.keys));
        break;
    default:
        break;
    }
}

void charge_object(Ledger *ledger, Owner owner, Address object, const TypeInfo *info)
{
    const Target *target = ledger->summary->target;
    size_t size = object_size(target, object, info);
    (size <= info->largest_recycled ? ledger_charge_recycled : ledger_charge)(ledger, owner, object - info->preheader, size);
    charge_buffers(ledger, target, owner, object, info);
}

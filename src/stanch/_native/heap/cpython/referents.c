#include "heap/cpython/referents.h"

#include "heap/cpython/containers.h"
#include "target/frames.h"

#define MOST_SEARCHED_BYTES (1u << 20)

typedef struct {
    KnownObjects *known;
    const Target *target;
    Visitor visit;
    void *argument;
} Listing;

static void list(const Listing *listing, Address child)
{
    if (child)
        listing->visit(child, listing->argument);
}

static void list_array(const Listing *listing, Address items, size_t count)
{
    for (size_t i = 0; i < count; i++)
        list(listing, word_at(listing->target, items, i));
}

/* List each word of the struct from `start` up to `end` that points to an object. */
static void search_struct(const Listing *listing, Address object, const TypeInfo *info, size_t start, size_t end)
{
    KnownObjects *known = listing->known;
    size_t weak_list = WORD(listing->target, info->base, type.weak_list_offset);
    for (size_t offset = start; offset + WORD_BYTES <= MIN(end, MOST_SEARCHED_BYTES); offset += WORD_BYTES) {
        Address word = memory_word(&listing->target->memory, object + offset);
        bool is_known = word % 16 == 0 && bitmap_has(&known->visited, word);
        if (offset != weak_list && (is_known || looks_like_object(known, word)))
            list(listing, word);
    }
}

static void list_dict(const Listing *listing, Address dict, const TypeInfo *info)
{
    EACH_ENTRY(entry, listing->target, dict) {
        list(listing, entry.key);
        list(listing, entry.value);
        if (info->reader == READ_ORDERED_DICT)
            list(listing, entry.key); /* the list that keeps the order has its own reference */
    }
}

static void list_set(const Listing *listing, Address set)
{
    Address table = WORD(listing->target, set, set.table);
    for (size_t slot = 0, count = set_slots(listing->target, set); slot < count; slot++)
        list(listing, set_key(listing->target, table, slot));
}

static void list_simple_queue(const Listing *listing, Address queue)
{
    const Target *target = listing->target;
    Address items = MEMBER(target, queue, SimpleQueue, items);
    size_t first = MEMBER(target, queue, SimpleQueue, get_index), room = MEMBER(target, queue, SimpleQueue, capacity);
    for (size_t i = 0, count = MIN(MEMBER(target, queue, SimpleQueue, count), room); i < count; i++)
        list(listing, word_at(target, items, (first + i) % room));
}

static void list_lru_links(const Listing *listing, Address cache)
{
    const Target *target = listing->target;
    Address dict = MEMBER(target, cache, LruCache, cache), link_type = MEMBER(target, cache, LruCache, link_type);
    if (IS_EXACTLY(target, dict, dict))
        EACH_ENTRY(entry, target, dict)
            if (has_type(target, entry.value, link_type)) {
                list(listing, MEMBER(target, entry.value, LruLink, key));
                list(listing, MEMBER(target, entry.value, LruLink, result));
            }
}

static void list_class(const Listing *listing, Address class)
{
    const Target *target = listing->target;
    const Layout *layout = &target->layout;
    uint32_t fields[] = {layout->type.dict, layout->type.mro, layout->type.bases, layout->type.base,
                         layout->heap_type.module};
    for (size_t i = 0; i < LENGTH(fields) && type_has(target, class, TYPE_IS_HEAP_TYPE); i++)
        list(listing, memory_word(&target->memory, class + fields[i]));
}

static void list_frame(const Listing *listing, Address frame)
{
    const Target *target = listing->target;
    if (!frame || !IS_EXACTLY(target, frame_code(target, frame), code))
        return;
    list(listing, WORD(target, frame, frame.object));
    list(listing, WORD(target, frame, frame.locals));
    list(listing, frame_function(target, frame));
    list(listing, frame_code(target, frame));
    for (size_t i = 0, count = frame_is_running(target, frame) ? 0 : frame_slots_in_use(target, frame); i < count; i++)
        list(listing, frame_slot(target, frame, i));
}

static void list_c_part(const Listing *listing, Address object, const TypeInfo *info)
{
    const Target *target = listing->target;
    const Symbols *symbols = &target->symbols;
    size_t start = OBJECT_HEADER_BYTES, end = WORD(target, info->base, type.basic_size);
    switch (info->reader) {
    case READ_DICT:
    case READ_ORDERED_DICT:
        list_dict(listing, object, info);
        start = WORD(target, symbols->dict, type.basic_size);
        break;
    case READ_LIST:
        list_array(listing, WORD(target, object, list.items), size_of(target, object));
        start = WORD(target, symbols->list, type.basic_size);
        break;
    case READ_TUPLE:
        list_array(listing, tuple_items(target, object), size_of(target, object));
        return;
    case READ_SET:
        list_set(listing, object);
        start = WORD(target, symbols->set, type.basic_size);
        break;
    case READ_DEQUE:
        EACH_DEQUE_PART(part, target, object)
            list_array(listing, part.items, part.count);
        start = sizeof(Deque);
        break;
    case READ_SIMPLE_QUEUE:
        list_simple_queue(listing, object);
        return;
    case READ_LRU_CACHE:
        list_lru_links(listing, object);
        start = sizeof(LruLink);
        break;
    case READ_CLASS:
        list_class(listing, object);
        return;
    case READ_GENERATOR:
        list_frame(listing, generator_frame(target, object));
        /* The word with the state has stale bytes too, and a plain generator never sets the word before it. */
        end = target->layout.generator.state - (info->type == symbols->generator ? WORD_BYTES : 0);
        break;
    case READ_FRAME:
        if (BYTE(target, WORD(target, object, frame_object.frame), frame.owner) == OWNED_BY_FRAME_OBJECT)
            list_frame(listing, WORD(target, object, frame_object.frame));
        end = MIN(end, end - target->layout.frame.slots); /* the type's size counts the frame's own fields */
        break;
    case READ_WEAKREF:
        list(listing, WORD(target, object, weakref.callback));
        start = WORD(target, symbols->weakref, type.basic_size);
        break;
    default:
        if (info->type == info->base && info->item_size && info->item_size % WORD_BYTES == 0)
            end += MIN(size_of(target, object), MOST_SEARCHED_BYTES) * info->item_size;
    }
    search_struct(listing, object, info, start, end);
}

void visit_c_referents(KnownObjects *known, Address object, const TypeInfo *info, Visitor visit, void *argument)
{
    const Target *target = known->types->target;
    if (!info->base_has_gc)
        return;
    if (IS_INSIDE) {
        guard_traverse((Traverse)WORD(target, info->base, type.traverse), object, visit, argument);
        return;
    }
    list_c_part(&(Listing){known, target, visit, argument}, object, info);
    if (type_has(target, info->base, TYPE_IS_HEAP_TYPE))
        visit(info->type, argument);
}

static void list_python_part(const Listing *listing, Address object, const TypeInfo *info)
{
    const Target *target = listing->target;
    for (Address type = info->type; info->has_slots && type && type != info->base; type = WORD(target, type, type.base))
        EACH_MEMBER(member, target, type)
            list(listing, member_value(target, object, member));
    /* The search of the C part has found a dict that lies there. */
    if (info->has_attributes && (int64_t)WORD(target, info->base, type.dict_offset) <= 0) {
        Attributes attributes = attributes_of(target, object);
        Entry entry = {0};
        if (attributes.values)
            entry = first_entry_of_keys(target, WORD(target, info->type, heap_type.keys), attributes.values);
        while (next_entry(target, &entry))
            list(listing, entry.value);
        list(listing, attributes.dict);
    }
    if (info->is_heap_type && !(info->base_has_gc && type_has(target, info->base, TYPE_IS_HEAP_TYPE)))
        list(listing, info->type);
}

void visit_referents(KnownObjects *known, Address object, const TypeInfo *info, Visitor visit, void *argument)
{
    const Target *target = known->types->target;
    if (!IS_INSIDE) {
        list_python_part(&(Listing){known, target, visit, argument}, object, info);
        visit_c_referents(known, object, info, visit, argument);
    } else if (type_has(target, info->type, TYPE_HAS_GC) && WORD(target, info->type, type.traverse)) {
        guard_traverse((Traverse)WORD(target, info->type, type.traverse), object, visit, argument);
    }
}

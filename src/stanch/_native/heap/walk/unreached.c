#include "heap/walk/unreached.h"

#include "heap/cpython/referents.h"
#include "heap/cpython/tracked_lists.h"
#include "heap/readers/greenlets.h"
#include "probe/control.h"
#include "target/strings.h"

#define MOST_CACHED_OBJECTS (1u << 19)
#define ALLOWED_BYTES_PER_CACHED_OBJECT 256
#define FEWEST_INTERNED 1000
#define MOST_ROUNDS 8

static const char *const GENERATION_NAMES[GENERATIONS] = {"young", "middle", "old", "frozen"};

typedef struct __attribute__((packed)) {
    Address object;
    uint8_t generation;
} Missed;

static bool is_visited(const Unreached *unreached, Address object)
{
    return bitmap_has(&unreached->walk->known.visited, object);
}

static Missed missed(const Unreached *unreached, size_t index)
{
    return ITEMS(unreached->objects, Missed)[index];
}

static void note_tracked(void *argument, Address object)
{
    Unreached *unreached = argument;
    Walk *walk = unreached->walk;
    if (!bitmap_add(&walk->known.tracked, object))
        return;
    if (IS_EXACTLY(walk->target, object, function))
        names_note(&walk->names, WORD(walk->target, object, function.code));
    if (unreached->room && unreached->room--)
        *PUSH(unreached->cached[unreached->generation], Address) = object;
}

/* Following the collector's linked lists is slow, and list_missed() needs them again. So this pass caches
 * as many objects as the capture's memory allowance comfortably permits. */
void unreached_survey(Unreached *unreached)
{
    unreached->room = MIN(MOST_CACHED_OBJECTS, (size_t)control->allowed_bytes / ALLOWED_BYTES_PER_CACHED_OBJECT);
    for (unsigned generation = GENERATIONS; generation--;) {
        unreached->generation = generation;
        memory_forget_all(&unreached->walk->target->memory);
        each_tracked(&unreached->walk->types, generation, 0, note_tracked, unreached);
        unreached->is_wholly_cached[generation] = unreached->room;
    }
}

/* Whether `object` is the interpreter's table of interned strings, which the collector tracks from 3.14 on. The
 * table grows with every import, but keeps nothing alive: a string is removed from it when the string dies. */
static bool is_interning_table(const Target *target, Address object)
{
    if (!IS_EXACTLY(target, object, dict) || WORD(target, object, dict.used) <= FEWEST_INTERNED)
        return false;
    Entry entry = first_entry(target, object);
    return next_entry(target, &entry) && entry.key == entry.value && IS_EXACTLY(target, entry.key, str) &&
           str_fields(target, entry.key).is_interned;
}

/* From outside, an object that was made after the survey is left out. Its holder may have been read before that. */
static void list_if_missed(void *argument, Address object)
{
    Unreached *unreached = argument;
    Walk *walk = unreached->walk;
    const Target *target = walk->target;
    if (is_visited(unreached, object) || !bitmap_has(&walk->known.tracked, object))
        return;
    bool is_live = IS_INSIDE ? references_to(target, object)
                                     : is_live_object(&walk->types, object) && bitmap_add(&unreached->listed, object);
    unsigned age = collects_incrementally(target) && unreached->generation == 1 ? 2 : unreached->generation;
    if (is_live && !is_interning_table(target, object))
        *PUSH(unreached->objects, Missed) = (Missed){object, (uint8_t)age};
}

static void list_cached(void *argument, size_t index)
{
    Unreached *unreached = argument;
    list_if_missed(unreached, ITEMS(unreached->cached[unreached->generation], Address)[index]);
}

/* List the collector's objects that the walk has not visited, oldest generation first. */
static void list_missed(Unreached *unreached)
{
    memory_forget_all(&unreached->walk->target->memory);
    for (unsigned generation = GENERATIONS; generation--;) {
        Buffer *cached = &unreached->cached[unreached->generation = generation];
        size_t count = COUNT(*cached, Address);
        guard_each(0, count, list_cached, unreached);
        if (!unreached->is_wholly_cached[generation])
            each_tracked(&unreached->walk->types, generation, count ? ITEMS(*cached, Address)[count - 1] : 0,
                         list_if_missed, unreached);
        buffer_clear(cached);
    }
}

static void each_missed(Unreached *unreached, void (*step)(void *, size_t))
{
    guard_each(0, COUNT(unreached->objects, Missed), step, unreached);
}

static int count_edge(Address target, void *argument)
{
    Unreached *unreached = argument;
    if (bitmap_has(&unreached->walk->known.tracked, target) && !is_visited(unreached, target)) {
        uint32_t count = map_get(&unreached->incoming_references, address_key(target));
        map_set(&unreached->incoming_references, address_key(target), MIN(count + 1, MAP_VALUE_LIMIT - 1));
    }
    return 0;
}

static void count_edges(void *argument, size_t index)
{
    Unreached *unreached = argument;
    Walk *walk = unreached->walk;
    Address object = missed(unreached, index).object;
    if (is_live_object(&walk->types, object))
        visit_referents(&walk->known, object, walk_info(walk, object), count_edge, unreached);
}

static bool is_held_from_c(const Unreached *unreached, Address object)
{
    uint32_t explained = map_get(&unreached->incoming_references, address_key(object));
    return !is_visited(unreached, object) && explained < MAP_VALUE_LIMIT - 1 &&
           references_to(unreached->walk->target, object) > explained;
}

static void reach_if_hinted(void *argument, size_t index)
{
    Unreached *unreached = argument;
    Address object = missed(unreached, index).object;
    NodeId holder = ownership_hinted_holder(&unreached->walk->ownership, object);
    if (holder && is_held_from_c(unreached, object))
        walk_reach(unreached->walk, root_owner(holder), UNNAMED, object);
}

static void reach_held_object(void *argument, size_t index)
{
    Walk *walk = argument;
    HeldObject held = ITEMS(walk->ownership.held_objects, HeldObject)[index];
    if (!bitmap_has(&walk->known.visited, held.object) && !is_interning_table(walk->target, held.object))
        walk_reach(walk, held.owner, UNNAMED, held.object);
}

static void trace_native_memory(Walk *walk)
{
    Buffer *held = &walk->ownership.held_objects;
    ownership_trace(&walk->ownership);
    guard_each(0, COUNT(*held, HeldObject), reach_held_object, walk);
    held->used = 0;
}

static void reach_if_held_from_c(void *argument, size_t index)
{
    Unreached *unreached = argument;
    Address object = missed(unreached, index).object;
    if (is_held_from_c(unreached, object))
        walk_reach_from_c(unreached->walk, unreached->root, object);
}

static void reach_if_greenlet(void *argument, size_t index)
{
    Unreached *unreached = argument;
    Walk *walk = unreached->walk;
    Address object = missed(unreached, index).object;
    if (is_live_object(&walk->types, object) && walk_info(walk, object)->reader == READ_GREENLET &&
        is_parked(walk, object) && !is_visited(unreached, object))
        walk_reach_from_c(walk, unreached->root, object);
}

static void reach_held_from_c(Unreached *unreached)
{
    Walk *walk = unreached->walk;
    unreached->root = paths_group(&walk->summary.paths, 0, "c");
    /* The collector never frees a parked greenlet, and does not see its locals, which would seem to be held from C. */
    each_missed(unreached, reach_if_greenlet);
    walk_drain_all(walk);
    each_missed(unreached, count_edges);
    /* First put objects under the node whose native memory points at them. Walking from those objects may reveal
     * more native memory that points at others, so repeat. What is left goes under the root "c". */
    for (int round = 0; round < MOST_ROUNDS; round++) {
        trace_native_memory(walk);
        uint64_t before = walk->ledger.total_bytes;
        each_missed(unreached, reach_if_hinted);
        walk_drain_all(walk);
        if (walk->ledger.total_bytes == before)
            break;
    }
    walk->skips_new_objects = walk->target->memory.changes;
    each_missed(unreached, reach_if_held_from_c);
    walk_drain_all(walk);
    trace_native_memory(walk);
    walk_drain_all(walk);
    map_clear(&unreached->incoming_references);
}

/* Whether an object is a good start for walking a garbage cycle. An instance, a class or an exception gives the
 * cycle a better name than one of its lists or dicts would. */
static bool names_its_cycle(const TypeInfo *info)
{
    return info->family == FAMILY_CLASS || info->family == FAMILY_EXCEPTION ||
           (info->family != FAMILY_WEAKREF && info->is_heap_type);
}

static void reach_cycle(void *argument, size_t index)
{
    Unreached *unreached = argument;
    Walk *walk = unreached->walk;
    Missed each = missed(unreached, index);
    if (is_visited(unreached, each.object) || !is_live_object(&walk->types, each.object) ||
        (unreached->wants_good_names && !names_its_cycle(walk_info(walk, each.object))))
        return;
    walk_reach(walk, root_owner(unreached->garbage_nodes[each.generation]), MEMBER_OF_ROOT, each.object);
    walk_drain(walk);
}

static void reach_garbage(Unreached *unreached)
{
    Walk *walk = unreached->walk;
    NodeId root = paths_group(&walk->summary.paths, 0, "garbage");
    for (unsigned generation = 0; generation < GENERATIONS; generation++)
        unreached->garbage_nodes[generation] = paths_group(&walk->summary.paths, root, GENERATION_NAMES[generation]);
    walk_begin_garbage(walk);
    EACH(each, unreached->objects, Missed)
        walk_node(walk, unreached->garbage_nodes[each->generation])->entries += !is_visited(unreached, each->object);
    unreached->wants_good_names = true;
    each_missed(unreached, reach_cycle);
    unreached->wants_good_names = false;
    each_missed(unreached, reach_cycle);
}

void unreached_walk(Unreached *unreached)
{
    Walk *walk = unreached->walk;
    list_missed(unreached);
    ownership_begin(&walk->ownership);
    walk->tensors.are_unnamed = true;
    reach_held_from_c(unreached);
    walk_count_doomed_weakrefs(walk);
    reach_garbage(unreached);
    trace_native_memory(walk);
    walk_drain(walk);
    ownership_finish(&walk->ownership);
}

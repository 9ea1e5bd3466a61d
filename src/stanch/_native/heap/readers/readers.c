#include "heap/readers/readers.h"

#include "heap/cpython/containers.h"
#include "heap/cpython/referents.h"
#include "heap/cpython/sizes.h"
#include "heap/readers/attributes.h"
#include "heap/readers/code_readers.h"
#include "heap/readers/container_readers.h"
#include "heap/readers/frames.h"
#include "heap/readers/greenlets.h"
#include "heap/readers/views.h"
#include "target/frames.h"

#define SCANNED_WORDS 128

/* A container of a running process is read with care if it has this many items: the first figure at a singular
 * path, and the second at a plural one. Care costs a few system calls. */
#define CAREFUL_LENGTH 16
#define CAREFUL_LENGTH_IF_PLURAL 256
#define MOST_READINGS 4

typedef struct {
    Walk *walk;
    Owner owner;
    Address object;
    const TypeInfo *info;
    size_t borrowed; /* the offset of a pointer to memory that another object owns, or 0 */
} Reading;

/* Reach a referent under the name of the member that holds it, if one does. */
static int visit_member(Address child, void *argument)
{
    const Reading *from = argument;
    const Target *target = from->walk->target;
    for (Address type = from->info->base; child && type; type = WORD(target, type, type.base))
        EACH_MEMBER(member, target, type)
            if (member_value(target, from->object, member) == child) {
                walk_reach(from->walk, from->owner, member_edge(target, member), child);
                return 0;
            }
    walk_node(from->walk, from->owner.node)->entries++;
    walk_reach(from->walk, from->owner, UNNAMED, child);
    return 0;
}

/* From 3.15 on, a parked greenlet shows a frame object and then its frames' locals, which have better names there. */
static int visit_until_frames(Address child, void *argument)
{
    const Reading *from = argument;
    return IS_EXACTLY(from->walk->target, child, frame) ? 1 : visit_member(child, argument);
}

static int visit_remaining(Address child, void *argument)
{
    const Reading *from = argument;
    walk_reach_again(from->walk, from->owner, child);
    return 0;
}

/* A visitor for threading.local, which has a dict that maps each thread to a dict of attributes. */
static int visit_thread_dicts(Address child, void *argument)
{
    const Reading *from = argument;
    if (!IS_EXACTLY(from->walk->target, child, dict) || !walk_absorb(from->walk, from->owner, child))
        return visit_remaining(child, argument);
    EACH_ENTRY(entry, from->walk->target, child) {
        walk_reach(from->walk, from->owner, UNNAMED, entry.key);
        read_attribute_dict(from->walk, from->owner, entry.value);
    }
    return 0;
}

static void traverse(Reading *reading, Visitor visit)
{
    visit_c_referents(&reading->walk->known, reading->object, reading->info, visit, reading);
}

static int strike_if_shown(Address child, void *wanted)
{
    if (child == *(Address *)wanted)
        *(Address *)wanted = 0;
    return 0;
}

static void link_if_hidden(const Reading *reading, Address object)
{
    Walk *walk = reading->walk;
    NodeId held = ownership_held_from_c(&walk->ownership, object);
    if (held)
        visit_referents(&walk->known, reading->object, reading->info, strike_if_shown, &object);
    if (held && object)
        paths_link(&walk->summary.paths, reading->owner.node, held, HIDDEN);
}

/* Treat each word of a C type's struct as a possible pointer. The type does not declare which memory it owns,
 * and may hold objects that it does not show to the collector. */
static void scan_struct(const Reading *reading)
{
    Walk *walk = reading->walk;
    const Target *target = walk->target;
    size_t count = MIN(WORD(target, reading->info->base, type.basic_size) / WORD_BYTES, SCANNED_WORDS);
    size_t weak_list = WORD(target, reading->info->base, type.weak_list_offset);
    for (size_t i = OBJECT_HEADER_BYTES / WORD_BYTES; i < count; i++) {
        /* A datetime without a time zone is one word shorter than its type says. */
        Address word = memory_search_word(&target->memory, reading->object + i * WORD_BYTES);
        if (i * WORD_BYTES == reading->borrowed)
            ownership_follow_last(&walk->ownership, reading->owner, word);
        else if (bitmap_has(&walk->known.visited, word))
            link_if_hidden(reading, word);
        else if (i * WORD_BYTES != weak_list)
            ownership_follow(&walk->ownership, reading->owner, word);
    }
}

static void read_opaque(Reading *reading)
{
    if (reading->info->base_has_gc)
        traverse(reading, visit_member);
    else
        read_members(reading->walk, reading->owner, reading->object, reading->info->base, 0);
    scan_struct(reading);
}

static void read_traceback(Walk *walk, Owner owner, Address link)
{
    const Target *target = walk->target;
    Address next = WORD(target, link, traceback.next), frame = WORD(target, link, traceback.frame);
    walk_reach(walk, owner, ATTRIBUTE("tb_next"), next);
    walk_reach(walk, owner, ATTRIBUTE("tb_frame"), frame);
    if (next || !IS_EXACTLY(target, frame, frame))
        return;
    /* Tally the line that raised, unless the program has set tb_lasti to something that is no instruction. */
    Address code = frame_code(target, WORD(target, frame, frame_object.frame));
    uint32_t instruction = (uint32_t)INT(target, link, traceback.instruction) / INSTRUCTION_BYTES;
    if (instruction < size_of(target, code)) {
        StackId stack = UNINTERRUPTED(stacks_from_instruction(target, code, (int)instruction));
        paths_tally(&walk->summary.paths, RAISED, owner.node, stack, 1);
    }
}

static void read_exception(Walk *walk, Owner owner, Address error)
{
    const Target *target = walk->target;
    walk_reach(walk, owner, ATTRIBUTE("__traceback__"), WORD(target, error, exception.traceback));
    walk_reach(walk, owner, ATTRIBUTE("__cause__"), WORD(target, error, exception.cause));
    walk_reach(walk, owner, ATTRIBUTE("__context__"), WORD(target, error, exception.context));
    walk_reach(walk, owner, ATTRIBUTE("args"), WORD(target, error, exception.args));
}

/* Follow the edges that are specific to the object's C type. Returns true if that covers all its referents. */
static bool read_contents(Reading *reading)
{
    Walk *walk = reading->walk;
    const Target *target = walk->target;
    const Symbols *symbols = &target->symbols;
    Owner owner = reading->owner;
    Address object = reading->object, base = reading->info->base;
    switch ((Reader)reading->info->reader) {
    case READ_SCALAR:
    case READ_STR:
    case READ_BYTES:
    case READ_BASE_OBJECT:
    case READ_BYTEARRAY:
    case READ_ARRAY:
        return true;
    case READ_OPAQUE:
    case READ_SIMPLE_QUEUE:
        read_opaque(reading);
        return true;
    case READ_DICT:
    case READ_ORDERED_DICT:
        read_dict(walk, owner, object);
        return base == symbols->dict || base == symbols->frozendict;
    case READ_LIST:
        read_items(walk, owner, WORD(target, object, list.items), size_of(target, object));
        return base == symbols->list;
    case READ_TUPLE:
        read_items(walk, owner, tuple_items(target, object), size_of(target, object));
        return base == symbols->tuple;
    case READ_SET:
        read_set(walk, owner, object);
        return base == symbols->set || base == symbols->frozenset;
    case READ_DEQUE:
        read_deque(walk, owner, object);
        return true;
    case READ_LRU_CACHE:
        read_lru_cache(walk, owner, object);
        return false;
    case READ_BYTES_IO:
        read_bytes_io(walk, owner, object);
        return true;
    case READ_STRING_IO:
        read_string_io(walk, owner, object);
        return false;
    case READ_CLASS:
        read_class(walk, owner, object);
        return base == symbols->type || !type_has(target, object, TYPE_IS_HEAP_TYPE);
    case READ_FUNCTION:
        read_function(walk, owner, object);
        return false;
    case READ_CODE:
        read_code(walk, owner, object);
        return true;
    case READ_FRAME:
        frames_read_object(walk, owner, object);
        return false;
    case READ_GENERATOR:
        if (generator_frame(target, object))
            frames_read(walk, owner, generator_frame(target, object));
        return false;
    case READ_TRACEBACK:
        read_traceback(walk, owner, object);
        return true;
    case READ_EXCEPTION:
        read_exception(walk, owner, object);
        if (type_has(target, base, TYPE_IS_HEAP_TYPE)) /* an extension's exception may have memory of its own */
            scan_struct(reading);
        return false;
    case READ_CONTEXT:
        read_context(walk, owner, object);
        return false;
    case READ_THREAD_LOCAL:
        traverse(reading, visit_thread_dicts);
        return true;
    case READ_WEAKREF:
        walk_note_weakref(walk, owner.node, WORD(target, object, weakref.referent));
        return false;
    case READ_MODULE:
        return false;
    case READ_FD_OWNER:
        ownership_note_descriptor(&walk->ownership, owner.node,
                                  memory_int(&target->memory, object + offsetof(Descriptor, descriptor)));
        return false;
    case READ_NUMPY_ARRAY:
        walk_reach(walk, owner, ATTRIBUTE("base"), MEMBER(target, object, NumpyArray, base));
        reading->borrowed = MEMBER(target, object, NumpyArray, base) ? offsetof(NumpyArray, data) : 0;
        note_array_view(walk, owner.node, object);
        read_opaque(reading);
        return true;
    case READ_MEMORY_VIEW:
        note_memory_view(walk, owner.node, object);
        read_opaque(reading);
        return true;
    case READ_GREENLET:
        if (read_parked_frames(walk, owner.node, object)) {
            traverse(reading, visit_until_frames);
            scan_struct(reading);
        } else {
            read_opaque(reading);
        }
        return true;
    case READ_TORCH_TENSOR:
        tensor_charge_device(&walk->tensors, owner.node, object);
        tensor_claim_storage(&walk->tensors, owner, object);
        tensor_claim_graph(&walk->tensors, owner, object);
        read_opaque(reading);
        return true;
    }
    return false;
}

static void read_all_contents(void *reading)
{
    if (!read_contents(reading))
        traverse(reading, visit_remaining);
}

/* Where a container keeps its items. They move when it grows. */
typedef struct {
    Address start;
    size_t size, length;
} Storage;

static Storage storage_of(const Target *target, Address object, const TypeInfo *info)
{
    switch (info->reader) {
    case READ_DICT:
    case READ_ORDERED_DICT:
        /* The size is that of the largest table that so many items may have. */
        return (Storage){WORD(target, object, dict.keys), 128 * WORD(target, object, dict.used),
                         WORD(target, object, dict.used)};
    case READ_LIST:
        return (Storage){WORD(target, object, list.items), size_of(target, object) * WORD_BYTES, size_of(target, object)};
    case READ_SET:
        return (Storage){WORD(target, object, set.table), set_slots(target, object) * 2 * WORD_BYTES,
                         WORD(target, object, set.used)};
    case READ_DEQUE:
        return (Storage){MEMBER(target, object, Deque, first), sizeof(DequeBlock), size_of(target, object)};
    default:
        return (Storage){0};
    }
}

static bool needs_care(const Reading *reading)
{
    size_t length = storage_of(reading->walk->target, reading->object, reading->info).length;
    return length >= (walk_node(reading->walk, reading->owner.node)->plural ? CAREFUL_LENGTH_IF_PLURAL : CAREFUL_LENGTH);
}

/* Drop what the cache has of a container, and return where its items are now. */
static Storage refresh(const Reading *reading)
{
    const Target *target = reading->walk->target;
    memory_forget(&target->memory, reading->object, reading->info->basic_size);
    if (!has_type(target, reading->object, reading->info->type) || apparent_references(target, reading->object) <= 0)
        guard_fail();
    return storage_of(target, reading->object, reading->info);
}

/* A leaking container is the one most likely to move its items while they are read. The old place then holds
 * something else, so the items are read again. Those that were reached the first time are not counted twice. */
static void read_contents_with_care(Reading *reading, Storage storage)
{
    Walk *walk = reading->walk;
    uint64_t entries = walk_node(walk, reading->owner.node)->entries;
    for (int readings = 1;; readings++) {
        uint64_t torn = walk->summary.torn_references + guard_faults();
        guard_run(read_all_contents, reading);
        Storage now = refresh(reading);
        bool was_torn = walk->summary.torn_references + guard_faults() > torn;
        /* A deque's first block changes whenever it is drained, which does no harm by itself. */
        if (now.start == storage.start || readings == MOST_READINGS || (reading->info->reader == READ_DEQUE && !was_torn))
            return;
        storage = now;
        memory_forget(&walk->target->memory, storage.start, storage.size);
        walk_node(walk, reading->owner.node)->entries = entries;
    }
}

void read_object(Walk *walk, Owner owner, Address object)
{
    const Target *target = walk->target;
    if (!IS_INSIDE && !is_live_object(&walk->types, object))
        guard_fail();
    const TypeInfo *info = walk_info(walk, object);
    Reading reading = {walk, owner, object, info, 0};
    Storage storage = {0};
    if (!IS_INSIDE && target->memory.changes && needs_care(&reading)) {
        storage = refresh(&reading);
        memory_forget(&target->memory, storage.start, storage.size);
    }
    charge_object(&walk->ledger, owner, object, info);
    add_cap(walk_node(walk, owner.node), declared_cap(target, object, info));
    if (info->has_attributes && info->reader != READ_CLASS)
        read_attributes(walk, owner, object, info);
    if (info->has_slots)
        read_members(walk, owner, object, info->type, info->base);
    if (storage.start)
        read_contents_with_care(&reading, storage);
    else
        read_all_contents(&reading);
    if (info->is_heap_type)
        walk_reach(walk, owner, ATTRIBUTE("__class__"), info->type);
}

void read_remaining(Walk *walk, Owner owner, Address object)
{
    Reading reading = {walk, owner, object, walk_info(walk, object), 0};
    visit_referents(&walk->known, object, reading.info, visit_remaining, &reading);
}

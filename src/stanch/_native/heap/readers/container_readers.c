#include "heap/readers/container_readers.h"

#include "heap/cpython/containers.h"
#include "heap/cpython/prefetch.h"

/* A dict of at most this many keys may be a record. Its keys appear in paths if the user's code uses them as
 * names. */
#define RECORD_KEYS 32
#define DEEPEST_TRIE 8
#define STRING_IO_ACCUMULATES 2

void read_dict(Walk *walk, Owner owner, Address dict)
{
    const Target *target = walk->target;
    size_t used = WORD(target, dict, dict.used);
    bool is_record = used <= RECORD_KEYS && !walk_node(walk, owner.node)->plural;
    walk_node(walk, owner.node)->entries += used;
    EACH_ENTRY_PREFETCHED(entry, target, dict) {
        walk_reach(walk, owner, edge_c(EDGE_KEY, NULL), entry.key);
        bool is_field = is_record && is_user_name(&walk->names, entry.key);
        walk_reach(walk, owner, is_field ? edge_str(target, EDGE_NAMED_ITEM, entry.key) : ITEM, entry.value);
    }
}

void read_items(Walk *walk, Owner owner, Address items, size_t count)
{
    walk_node(walk, owner.node)->entries += count;
    for (size_t i = 0; i < count; i++) {
        prefetch_items(items, i, count);
        walk_reach(walk, owner, ITEM, word_at(walk->target, items, i));
    }
}

void read_set(Walk *walk, Owner owner, Address set)
{
    const Target *target = walk->target;
    Address table = WORD(target, set, set.table);
    walk_node(walk, owner.node)->entries += WORD(target, set, set.used);
    for (size_t slot = 0, count = set_slots(target, set); slot < count; slot++)
        walk_reach(walk, owner, ITEM, set_key(target, table, slot));
}

void read_deque(Walk *walk, Owner owner, Address deque)
{
    EACH_DEQUE_PART(part, walk->target, deque)
        read_items(walk, owner, part.items, part.count);
}

void read_lru_cache(Walk *walk, Owner owner, Address cache)
{
    const Target *target = walk->target;
    Address dict = MEMBER(target, cache, LruCache, cache), link_type = MEMBER(target, cache, LruCache, link_type);
    walk_reach(walk, owner, ATTRIBUTE("__wrapped__"), MEMBER(target, cache, LruCache, function));
    if (!IS_EXACTLY(target, dict, dict) || !walk_absorb(walk, owner, dict))
        return;
    walk_node(walk, owner.node)->entries += WORD(target, dict, dict.used);
    EACH_ENTRY(entry, target, dict) {
        bool is_link = has_type(target, entry.value, link_type) && walk_absorb(walk, owner, entry.value);
        walk_reach(walk, owner, edge_c(EDGE_KEY, NULL), entry.key);
        walk_reach(walk, owner, ITEM, is_link ? MEMBER(target, entry.value, LruLink, result) : entry.value);
    }
}

static void read_trie(Walk *walk, Owner owner, Address trie, int depth)
{
    const Target *target = walk->target;
    if (depth > DEEPEST_TRIE || !walk_absorb(walk, owner, trie))
        return;
    if (!walk_info(walk, trie)->item_size) {
        for (size_t i = 0; i < LENGTH(((HamtArray *)0)->children); i++)
            read_trie(walk, owner, word_at(target, trie + offsetof(HamtArray, children), i), depth + 1);
        return;
    }
    Address slots = trie + offsetof(HamtPairs, slots);
    for (size_t i = 0, count = size_of(target, trie); i + 1 < count; i += 2) {
        Address key = word_at(target, slots, i), value = word_at(target, slots, i + 1);
        if (!key)
            read_trie(walk, owner, value, depth + 1);
        else if (IS_EXACTLY(target, key, context_variable) && value)
            walk_reach_context_value(walk, owner, key, value);
    }
}

void read_context(Walk *walk, Owner owner, Address context)
{
    const Target *target = walk->target;
    Address variables = WORD(target, context, context.variables);
    walk_node(walk, owner.node)->entries += (uint32_t)WORD(target, variables, hamt.count);
    if (walk_absorb(walk, owner, variables))
        read_trie(walk, owner, WORD(target, variables, hamt.root), 0);
}

/* Charge only the `used` bytes of the over-allocated str or bytes in which a stream keeps its contents. */
static void absorb_stream_buffer(Walk *walk, Owner owner, Address buffer, size_t used)
{
    if (walk_visit(walk, buffer))
        ledger_charge(&walk->ledger, owner, buffer, used);
}

void read_bytes_io(Walk *walk, Owner owner, Address stream)
{
    const Target *target = walk->target;
    absorb_stream_buffer(walk, owner, MEMBER(target, stream, BytesIO, buffer), MEMBER(target, stream, BytesIO, length));
}

static void read_writer(Walk *walk, Owner owner, Address writer)
{
    const Target *target = walk->target;
    size_t used = WORD(target, writer, writer.position) * (size_t)MAX(INT(target, writer, writer.kind), 1);
    absorb_stream_buffer(walk, owner, WORD(target, writer, writer.buffer), used);
}

void read_string_io(Walk *walk, Owner owner, Address stream)
{
    const Target *target = walk->target;
    bool accumulates = memory_int(&target->memory, stream + offsetof(StringIO, state)) == STRING_IO_ACCUMULATES;
    size_t size = accumulates ? 0 : MEMBER(target, stream, StringIO, length) * sizeof(uint32_t);
    ledger_charge(&walk->ledger, owner, MEMBER(target, stream, StringIO, buffer), size);
    Address accumulator = stream + offsetof(StringIO, accumulator);
    if (!accumulates)
        return;
    if (is_at_least(target, 14)) {
        Address writer = word_at(target, accumulator, 0);
        ledger_charge(&walk->ledger, owner, writer, target->layout.writer.size);
        if (writer)
            read_writer(walk, owner, writer);
    } else if (is_at_least(target, 12)) {
        read_writer(walk, owner, accumulator);
    } else {
        for (size_t i = 0; i < 2; i++) {
            Address parts = word_at(target, accumulator, i);
            if (IS_EXACTLY(target, parts, list) && walk_absorb(walk, owner, parts))
                for (size_t part = 0; part < size_of(target, parts); part++)
                    walk_absorb(walk, owner, word_at(target, WORD(target, parts, list.items), part));
        }
    }
}

#include "heap/readers/attributes.h"

#include "heap/cpython/containers.h"
#include "heap/cpython/prefetch.h"
#include "heap/cpython/sizes.h"
#include "target/strings.h"

#define LARGEST_CAP ((uint64_t)1 << 40)

void add_cap(Node *node, size_t cap)
{
    if (cap) {
        node->cap += MIN(cap, LARGEST_CAP);
        node->capped++;
    }
}

static double number_value(const Target *target, Address value)
{
    double number = IS_EXACTLY(target, value, integer) ? small_positive_int(target, value) : 0;
    if (IS_EXACTLY(target, value, floating))
        memory_copy(&target->memory, value + OBJECT_HEADER_BYTES, &number, sizeof number);
    return number;
}

/* Record a size limit or an expiry if this attribute declares one, as in queues, thread pools and caches. */
static void notice_limit(Walk *walk, NodeId node, Address key, Address value)
{
    const Target *target = walk->target;
    double limit = number_value(target, value);
    if (!(limit > 0 && limit < LARGEST_CAP) || !IS_EXACTLY(target, key, str))
        return;
    char text[TEXT_LIMIT];
    str_encode(target, key, text);
    const char *mangled = strstr(text, "__"), *name = mangled ? mangled + 2 : text + (text[0] == '_');
    if (strcmp(name, "maxsize") == 0 || strcmp(name, "maxlen") == 0 || strcmp(name, "max_workers") == 0)
        add_cap(walk_node(walk, node), (size_t)limit);
    else if (strcmp(name, "ttl") == 0 || strcmp(name, "ttl_seconds") == 0)
        paths_tally(&walk->summary.paths, EXPIRIES, node, 0, limit * 1000);
}

void reach_attribute(Walk *walk, Owner owner, Address key, Address value)
{
    bool named = is_known_name(&walk->names, key);
    walk_node(walk, owner.node)->entries += !named;
    notice_limit(walk, owner.node, key, value);
    walk_reach(walk, owner, edge_str(walk->target, EDGE_ATTRIBUTE, named ? key : 0), value);
}

void read_attribute_dict(Walk *walk, Owner owner, Address dict)
{
    if (!IS_EXACTLY(walk->target, dict, dict) || !walk_absorb(walk, owner, dict)) {
        walk_reach(walk, owner, ATTRIBUTE("__dict__"), dict);
        return;
    }
    EACH_ENTRY_PREFETCHED(entry, walk->target, dict) {
        walk_reach_again(walk, owner, entry.key);
        reach_attribute(walk, owner, entry.key, entry.value);
    }
}

void read_attributes(Walk *walk, Owner owner, Address object, const TypeInfo *info)
{
    const Target *target = walk->target;
    Attributes attributes = attributes_of(target, object);
    if (!attributes.values) {
        read_attribute_dict(walk, owner, attributes.dict);
        return;
    }
    Address keys = WORD(target, info->type, heap_type.keys);
    charge_values(&walk->ledger, owner, attributes.values, keys);
    for (Entry entry = first_entry_of_keys(target, keys, attributes.values); next_entry_prefetched(target, &entry);)
        reach_attribute(walk, owner, entry.key, entry.value);
}

Edge member_edge(const Target *target, Address member)
{
    return (Edge){MEMBER(target, member, MemberDefinition, name), 0, EDGE_ATTRIBUTE, NAME_IS_C_STRING};
}

void read_members(Walk *walk, Owner owner, Address object, Address from, Address until)
{
    const Target *target = walk->target;
    for (Address type = from; type && type != until; type = WORD(target, type, type.base))
        EACH_MEMBER(member, target, type)
            walk_reach(walk, owner, member_edge(target, member), member_value(target, object, member));
}

Edge global_edge(const Walk *walk, Address key)
{
    const Target *target = walk->target;
    bool is_name = is_interned_identifier(target, key) || is_known_name(&walk->names, key) ||
                   str_equals(target, key, "__warningregistry__");
    return edge_str(target, EDGE_ATTRIBUTE, is_name ? key : 0);
}

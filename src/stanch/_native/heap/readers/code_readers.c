#include "heap/readers/code_readers.h"

#include "heap/cpython/containers.h"
#include "heap/cpython/prefetch.h"
#include "heap/readers/attributes.h"

#define INLINE_NESTING 12
#define LONGEST_DOC (1u << 20)

static void absorb_constants(Walk *walk, Owner owner, Address object, int nesting);

static void absorb_code_parts(Walk *walk, Owner owner, Address code, int nesting)
{
    const Target *target = walk->target;
    Address parts[] = {WORD(target, code, code.constants),       WORD(target, code, code.names),
                       WORD(target, code, code.exception_table), WORD(target, code, code.variable_names),
                       WORD(target, code, code.variable_kinds),  WORD(target, code, code.file),
                       WORD(target, code, code.name),            WORD(target, code, code.qualname),
                       WORD(target, code, code.line_table)};
    prefetch_items((Address)parts, 0, LENGTH(parts));
    for (size_t i = 0; i < LENGTH(parts); i++)
        absorb_constants(walk, owner, parts[i], nesting + 1);
}

/* Charge code objects and their tuples of constants to `owner`, with no nodes of their own, since they cannot
 * grow. */
static void absorb_constants(Walk *walk, Owner owner, Address object, int nesting)
{
    const Target *target = walk->target;
    if (!object || bitmap_has(&walk->known.visited, object))
        return;
    bool is_code = IS_EXACTLY(target, object, code);
    if (nesting > INLINE_NESTING || !(is_code || IS_EXACTLY(target, object, tuple))) {
        walk_reach(walk, owner, UNNAMED, object);
        return;
    }
    if (!walk_absorb(walk, owner, object))
        return;
    if (is_code)
        absorb_code_parts(walk, owner, object, nesting);
    for (size_t i = 0, count = is_code ? 0 : size_of(target, object); i < count; i++) {
        prefetch_items(tuple_items(target, object), i, count);
        absorb_constants(walk, owner, tuple_item(target, object, i), nesting + 1);
    }
}

Edge variable_edge(const Target *target, EdgeKind kind, Address code, size_t index)
{
    Address names = WORD(target, code, code.variable_names);
    Address name = index < tuple_length(target, names) ? tuple_item(target, names, index) : 0;
    return IS_EXACTLY(target, name, str) ? edge_str(target, kind, name) : UNNAMED;
}

static void read_closure(Walk *walk, Owner owner, Address closure, Address code)
{
    const Target *target = walk->target;
    size_t count = (size_t)INT(target, code, code.free_count), first = INT(target, code, code.variable_count) - count;
    walk_absorb(walk, owner, closure);
    for (size_t i = 0; i < tuple_length(target, closure) && i < count; i++) {
        Address cell = tuple_item(target, closure, i);
        walk_absorb(walk, owner, cell);
        if (IS_EXACTLY(target, cell, cell))
            walk_reach(walk, owner, variable_edge(target, EDGE_CLOSURE, code, first + i), WORD(target, cell, cell.value));
    }
}

static void read_defaults(Walk *walk, Owner owner, Address function, Address code)
{
    const Target *target = walk->target;
    Address defaults = WORD(target, function, function.defaults);
    size_t count = tuple_length(target, defaults), first = INT(target, code, code.argument_count) - count;
    if (count)
        walk_absorb(walk, owner, defaults);
    for (size_t i = 0; i < count; i++)
        walk_reach(walk, owner, variable_edge(target, EDGE_LOCAL, code, first + i), tuple_item(target, defaults, i));
    Address keywords = WORD(target, function, function.keyword_defaults);
    if (IS_EXACTLY(target, keywords, dict) && walk_absorb(walk, owner, keywords))
        EACH_ENTRY(entry, target, keywords) {
            bool is_name = is_interned_identifier(target, entry.key);
            walk_reach(walk, owner, is_name ? edge_str(target, EDGE_LOCAL, entry.key) : UNNAMED, entry.value);
        }
}

void read_function(Walk *walk, Owner owner, Address function)
{
    const Target *target = walk->target;
    Address code = WORD(target, function, function.code);
    if (!IS_EXACTLY(target, code, code))
        return;
    absorb_constants(walk, owner, code, 0);
    absorb_constants(walk, owner, WORD(target, function, function.annotations), 0);
    read_closure(walk, owner, WORD(target, function, function.closure), code);
    read_defaults(walk, owner, function, code);
    walk_reach(walk, owner, ATTRIBUTE("__globals__"), WORD(target, function, function.globals));
}

bool is_bare_function(Walk *walk, Address function)
{
    const Target *target = walk->target;
    if (WORD(target, function, function.closure) || WORD(target, function, function.keyword_defaults) ||
        attributes_of(target, function).dict ||
        !bitmap_has(&walk->known.visited, WORD(target, function, function.globals)))
        return false;
    Address defaults = WORD(target, function, function.defaults);
    for (size_t i = 0, count = tuple_length(target, defaults); i < count; i++)
        if (!walk_info(walk, tuple_item(target, defaults, i))->is_leaf)
            return false;
    return true;
}

static void read_class_dict(Walk *walk, Owner owner, Address dict)
{
    const Target *target = walk->target;
    if (!IS_EXACTLY(target, dict, dict) || !walk_absorb(walk, owner, dict))
        return;
    EACH_ENTRY_PREFETCHED(entry, target, dict) {
        walk_reach_again(walk, owner, entry.key);
        if (!is_live_object(&walk->types, entry.value))
            continue;
        if (WORD(target, type_of(target, entry.value), type.descriptor_get) && is_interned_identifier(target, entry.key))
            walk_reach(walk, owner, edge_str(target, EDGE_ATTRIBUTE, entry.key), entry.value);
        else
            reach_attribute(walk, owner, entry.key, entry.value);
    }
}

static size_t doc_size(const Memory *memory, Address doc)
{
    if (IS_INSIDE)
        return strlen((const char *)doc) + 1;
    size_t size = 1;
    while (size < LONGEST_DOC && memory_byte(memory, doc++))
        size++;
    return size;
}

void read_class(Walk *walk, Owner owner, Address class)
{
    const Target *target = walk->target;
    /* From 3.12 on, the interpreter holds the dict and the subclasses of a built-in type. */
    if (type_has(target, class, target->layout.flags.static_builtin))
        return;
    Address mro = WORD(target, class, type.mro), bases = WORD(target, class, type.bases);
    prefetch_object(mro);
    prefetch_object(bases);
    read_class_dict(walk, owner, WORD(target, class, type.dict));
    walk_absorb(walk, owner, mro);
    walk_absorb(walk, owner, bases);
    for (size_t i = 0, count = tuple_length(target, mro); i < count; i++)
        walk_reach(walk, owner, ATTRIBUTE("__mro__"), tuple_item(target, mro, i));
    walk_reach_weakly(walk, owner, ATTRIBUTE("__subclasses__()"), WORD(target, class, type.subclasses));
    if (!type_has(target, class, TYPE_IS_HEAP_TYPE))
        return;
    absorb_constants(walk, owner, WORD(target, class, heap_type.name), 0);
    absorb_constants(walk, owner, WORD(target, class, heap_type.qualname), 0);
    absorb_constants(walk, owner, WORD(target, class, heap_type.slots), 0);
    walk_reach(walk, owner, UNNAMED, WORD(target, class, heap_type.module));
    Address doc = WORD(target, class, type.doc);
    if (doc)
        ledger_charge(&walk->ledger, owner, doc, doc_size(&target->memory, doc));
}

void read_code(Walk *walk, Owner owner, Address code)
{
    absorb_code_parts(walk, owner, code, 0);
}

#include "heap/walk/sampled.h"

#include "heap/runtime/guard.h"
#include "heap/walk/threads.h"
#include "sampling/resources.h"
#include "target/objects.h"

#include <sys/mman.h>

#define MOST_FREE_KEYS 100

typedef struct {
    Walk *walk;
    Sample *samples;
    NodeId objects, buffers;
} Leftovers;

static void claim(Address block)
{
    Sample *sample = python_sample((const void *)block);
    if (sample)
        sample->claimed = true;
}

/* Mark the samples that the interpreter's own caches hold as accounted for, so that they do not look leaked. The
 * method cache alone keeps up to a few thousand strings that nothing else refers to. From 3.14 on, dicts' tables
 * of keys wait on a list that is linked through their first words. */
static void claim_interpreter_caches(void *argument)
{
    const Target *target = argument;
    Address state = target->interpreter.address;
    for (size_t i = 0; i < target->layout.interpreter.size / WORD_BYTES; i++)
        claim(word_at(target, state, i));
    bool has_list = target->interpreter.layout_matches && target->layout.interpreter.free_keys;
    Address keys = has_list ? WORD(target, state, interpreter.free_keys) : 0;
    for (int i = 0; may_be_pointer(keys) && i < MOST_FREE_KEYS; i++, keys = word_at(target, keys, 0))
        claim(keys);
}

static void account_for_sample(void *argument, size_t index)
{
    const Leftovers *leftovers = argument;
    Walk *walk = leftovers->walk;
    Sample *sample = &leftovers->samples[index];
    if (!sample->block || sample->claimed || sample->is_arena)
        return;
    Address object = object_in_sample(&walk->types, sample);
    if (object && (!apparent_references(walk->target, object) || bitmap_has(&walk->known.visited, object)))
        return; /* the object is dead, or the walk has counted it */
    NodeId node = leftovers->buffers;
    if (object)
        node = paths_enter(&walk->summary.paths, leftovers->objects, MEMBER_OF_ROOT, walk_info(walk, object)->shape);
    walk_node(walk, node)->entries++;
    ledger_charge(&walk->ledger, root_owner(node), (Address)sample->block, (size_t)sample->weight);
}

static void list_resources(Walk *walk)
{
    Paths *paths = &walk->summary.paths;
    const Ownership *ownership = &walk->ownership;
    for (const Mapping *each = resources->mappings; each != resources->mappings + resources->mapping_count; each++) {
        size_t resident = memory_resident_bytes(&OWN_MEMORY, each->start, each->end);
        walk->summary.shared_resident_bytes += each->flags & MAP_SHARED ? resident : 0;
        paths_add_row(paths, MAPPINGS, map_get(&ownership->large_owners, address_key(each->start)), each->stack,
                      (double)resident);
    }
    for (const Thread *each = resources->threads; each != resources->threads + resources->thread_count; each++)
        if (each->stack_top)
            paths_add_row(paths, THREADS, threads_node(walk, (Address)each->stack_top), each->stack,
                          (double)blocks_stack_bytes(&walk->ledger.blocks, (Address)each->stack_top));
    for (size_t descriptor = 0; descriptor < resources->descriptor_count; descriptor++)
        paths_add_row(paths, DESCRIPTORS, map_get(&ownership->descriptor_owners, descriptor),
                      resources->descriptors[descriptor], (double)descriptor);
    for (size_t i = 0; i < MIN(resources->spawn_count, SPAWN_LIMIT); i++)
        paths_add_row(paths, SPAWNS, 0, resources->spawns[i].stack, (double)resources->spawns[i].boot_ns);
}

void sampled_account_for_rest(Walk *walk)
{
    if (resources)
        list_resources(walk);
    guard_run(claim_interpreter_caches, (void *)walk->target);
    size_t capacity;
    Paths *paths = &walk->summary.paths;
    Leftovers leftovers = {walk, live_samples_slots(&capacity), 0, 0};
    leftovers.objects = paths_group(paths, 0, "unreached");
    leftovers.buffers = paths_group(paths, 0, "buffers");
    guard_each(0, capacity, account_for_sample, &leftovers);
}

#include "heap/unreached.h"

#include "heap/clone.h"
#include "heap/names.h"
#include "heap/native/ownership.h"
#include "heap/prefetch.h"
#include "heap/walk.h"
#include "probe/control.h"

#define GENERATIONS 4 /* young, middle, old, and those set aside by gc.freeze() */
#define MOST_CACHED_LINKS (1u << 19)
#define ALLOWED_BYTES_PER_CACHED_LINK 256
#define FEWEST_INTERNED 1000
#define MOST_FREE_KEYS 100

static const char *const GENERATION_NAMES[GENERATIONS] = {"young", "middle", "old", "frozen"};

typedef struct __attribute__((packed)) {
    PyObject *object;
    uint8_t generation;
} Unreached;

static SCRATCH Buffer unreached, cached_links[GENERATIONS];
static SCRATCH Map incoming_references;
static SCRATCH size_t next;

static PyGC_Head *list_of(int generation)
{
    return generation < NUM_GENERATIONS ? &cpython.collector->generations[generation].head
                                        : &cpython.collector->permanent_generation.head;
}

/* Following the collector's linked lists is slow, and collect_unreached() needs them again. So this pass caches
 * as many links as the capture's memory allowance comfortably permits. */
void unreached_survey(void)
{
    size_t room = Py_MIN(MOST_CACHED_LINKS, (size_t)control->allowed_bytes / ALLOWED_BYTES_PER_CACHED_LINK);
    for (int generation = GENERATIONS; generation--;) {
        PyGC_Head *head = list_of(generation);
        for (PyGC_Head *link = next_tracked(head); link != head; link = next_tracked(link)) {
            PyObject *object = (PyObject *)(link + 1);
            prefetch((char *)link + 256); /* the next object is often allocated just after this one */
            bitmap_add(&tracked, object);
            if (PyFunction_Check(object))
                names_note((PyCodeObject *)((PyFunctionObject *)object)->func_code);
            if (room && room--)
                *PUSH(cached_links[generation], PyGC_Head *) = link;
        }
    }
}

/* Whether `object` is the interpreter's table of interned strings, which the collector tracks from 3.14 on. The
 * table grows with every import, but keeps nothing alive: a string is removed from it when the string dies. */
static bool is_interning_table(PyObject *object)
{
    PyObject *key, *value;
    Py_ssize_t position = 0;
    return PY_314 && PyDict_CheckExact(object) && PyDict_GET_SIZE(object) > FEWEST_INTERNED &&
           PyDict_Next(object, &position, &key, &value) && key == value && PyUnicode_CheckExact(key) &&
           PyUnicode_CHECK_INTERNED(key);
}

static void collect_if_unvisited(PyObject *object, int generation)
{
    if (!bitmap_has(&visited, object) && Py_REFCNT(object) > 0 && !is_interning_table(object))
        *PUSH(unreached, Unreached) = (Unreached){object, (uint8_t)generation};
}

/* List the collector's objects that the walk has not visited, oldest generation first. */
static void collect_unreached(void)
{
    for (int generation = GENERATIONS; generation--;) {
        int age = cpython.collects_incrementally && generation == 1 ? 2 : generation;
        PyGC_Head *head = list_of(generation), *link = head;
        for (size_t i = 0; i < COUNT(cached_links[generation], PyGC_Head *); i++) {
            link = ITEMS(cached_links[generation], PyGC_Head *)[i];
            collect_if_unvisited((PyObject *)(link + 1), age);
        }
        while ((link = next_tracked(link)) != head)
            collect_if_unvisited((PyObject *)(link + 1), age);
        buffer_clear(&cached_links[generation]);
    }
}

static int count_edge(PyObject *target, void *Py_UNUSED(argument))
{
    if (bitmap_has(&tracked, target) && !bitmap_has(&visited, target)) {
        uint32_t count = map_get(&incoming_references, address_key(target));
        map_set(&incoming_references, address_key(target), Py_MIN(count + 1, MAP_VALUE_LIMIT - 1));
    }
    return 0;
}

static void count_edges(void)
{
    while (next < COUNT(unreached, Unreached)) {
        PyObject *object = ITEMS(unreached, Unreached)[next++].object;
        clone_traverse(Py_TYPE(object)->tp_traverse, object, count_edge, NULL);
    }
}

static bool is_held_from_c(PyObject *object)
{
    uint32_t explained = map_get(&incoming_references, address_key(object));
    return !bitmap_has(&visited, object) && explained < MAP_VALUE_LIMIT - 1 && Py_REFCNT(object) > explained;
}

static void reach_held_from_c(void)
{
    while (!clone_guarded(count_edges))
        continue;
    /* First put objects under the node whose native memory points at them. Walking from those objects may reveal
     * more native memory that points at others, so repeat. What is left goes under the root "c". */
    for (int round = 0, found = 1; found && round < 8; round++) {
        found = 0;
        ownership_trace();
        EACH(each, unreached, Unreached)
            if (walk_hinted_holder(each->object) && is_held_from_c(each->object)) {
                walk_reach(walk_hinted_holder(each->object), UNNAMED, each->object);
                found = 1;
            }
        walk_drain_all();
    }
    NodeId root = paths_group(0, "c");
    EACH(each, unreached, Unreached)
        if (is_held_from_c(each->object))
            walk_reach(root, MEMBER_OF_ROOT, each->object);
    walk_drain_all();
    ownership_trace();
    map_clear(&incoming_references);
}

/* Whether `object` is a good start for walking a garbage cycle. An instance, a class or an exception gives the
 * cycle a better name than one of its lists or dicts would. */
static bool names_its_cycle(PyObject *object)
{
    Family family = type_info(Py_TYPE(object)).family;
    return family == FAMILY_CLASS || family == FAMILY_EXCEPTION ||
           (family != FAMILY_WEAKREF && (Py_TYPE(object)->tp_flags & Py_TPFLAGS_HEAPTYPE));
}

static void reach_garbage(void)
{
    NodeId root = paths_group(0, "garbage"), generations[GENERATIONS];
    for (int generation = 0; generation < GENERATIONS; generation++)
        generations[generation] = paths_group(root, GENERATION_NAMES[generation]);
    walk_begin_garbage();
    EACH(each, unreached, Unreached)
        node_get(generations[each->generation])->entries += !bitmap_has(&visited, each->object);
    for (int only_good_names = 1; only_good_names >= 0; only_good_names--)
        EACH(each, unreached, Unreached)
            if (!bitmap_has(&visited, each->object) && (!only_good_names || names_its_cycle(each->object))) {
                walk_reach(generations[each->generation], MEMBER_OF_ROOT, each->object);
                walk_drain();
            }
}

/* Return the object in a sampled block, or NULL if it seems to hold none. Each possible offset is accepted only
 * if it holds a known type whose objects start at that offset in their blocks. */
static PyObject *object_in(const Sample *sample)
{
    for (size_t offset = 0; offset <= 32 && offset + sizeof(PyObject) <= sample->size; offset += 16) {
        PyObject *object = (PyObject *)((char *)sample->block + offset);
        if (is_known_type(Py_TYPE(object)) && type_info(Py_TYPE(object)).preheader == offset &&
            apparent_references(object) >= 0)
            return object;
    }
    return NULL;
}

bool is_on_free_list(const Sample *sample)
{
    PyObject *object = object_in(sample);
    return object && apparent_references(object) == 0;
}

static void claim(const void *block)
{
    Sample *sample = python_sample(block);
    if (sample)
        sample->claimed = true;
}

/* Mark the samples that the interpreter's own caches hold as accounted for, so that they do not look leaked. The
 * method cache alone keeps up to a few thousand strings that nothing else refers to. */
static void claim_interpreter_caches(void)
{
    void **words = (void **)cpython.interpreter;
    for (size_t i = 0; i < sizeof *cpython.interpreter / sizeof *words; i++)
        claim(words[i]);
    void **keys = cpython.layout_matches ? free_dict_keys(cpython.interpreter) : NULL;
    for (int i = 0; keys && i < MOST_FREE_KEYS; i++, keys = *keys)
        claim(keys);
}

static void account_for_samples(void)
{
    size_t capacity;
    Sample *slots = live_samples_slots(&capacity);
    NodeId objects = paths_group(0, "unreached"), buffers = paths_group(0, "buffers");
    while (next < capacity) {
        Sample *sample = &slots[next++];
        if (!sample->block || sample->claimed)
            continue;
        PyObject *object = object_in(sample);
        if (object && (apparent_references(object) == 0 || bitmap_has(&visited, object)))
            continue; /* the object is dead, or the walk has counted it */
        NodeId node = buffers;
        if (object)
            node = paths_enter(objects, MEMBER_OF_ROOT, type_info(Py_TYPE(object)).shape);
        node_get(node)->entries++;
        paths_charge(node, sample->block, (size_t)sample->weight);
    }
}

void unreached_walk(void)
{
    collect_unreached();
    ownership_begin();
    reach_held_from_c();
    walk_count_doomed_weakrefs();
    reach_garbage();
    ownership_finish();
    clone_guarded(claim_interpreter_caches);
    for (next = 0; !clone_guarded(account_for_samples);)
        continue;
}

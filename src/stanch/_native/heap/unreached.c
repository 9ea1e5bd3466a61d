#include "heap/unreached.h"

#include "heap/clone.h"
#include "heap/names.h"
#include "heap/native/ownership.h"
#include "heap/prefetch.h"
#include "heap/walk.h"
#include "probe/control.h"

#define GENERATIONS 4 /* young, middle, old, and those set aside by gc.freeze() */
#define MOST_REMEMBERED (1u << 19)
#define ALLOWED_BYTES_PER_REMEMBERED 256
#define FEWEST_INTERNED 1000
#define MOST_SPARE_KEYS 100

static const char *const GENERATION_NAMES[GENERATIONS] = {"young", "middle", "old", "frozen"};

typedef struct __attribute__((packed)) {
    PyObject *object;
    uint8_t generation;
} Leftover;

static SCRATCH Buffer leftovers, remembered[GENERATIONS];
static SCRATCH Map incoming;
static SCRATCH size_t next;

static PyGC_Head *list_of(int generation)
{
    return generation < NUM_GENERATIONS ? &host.collector->generations[generation].head
                                        : &host.collector->permanent_generation.head;
}

/* Following the collector's lists is slow, so as much of them is remembered as is cheap to keep. */
void leftovers_survey(void)
{
    size_t room = Py_MIN(MOST_REMEMBERED, (size_t)control->allowed_bytes / ALLOWED_BYTES_PER_REMEMBERED);
    for (int generation = GENERATIONS; generation--;) {
        PyGC_Head *head = list_of(generation);
        for (PyGC_Head *link = next_tracked(head); link != head; link = next_tracked(link)) {
            PyObject *object = (PyObject *)(link + 1);
            prefetch((char *)link + 256); /* objects of one size are often made in a row */
            bitmap_add(&tracked, object);
            if (PyFunction_Check(object))
                names_note((PyCodeObject *)((PyFunctionObject *)object)->func_code);
            if (room && room--)
                *PUSH(remembered[generation], PyGC_Head *) = link;
        }
    }
}

/* The interpreter's table of interned strings, which the collector tracks from 3.14 on. It grows
 * with every import, and holds nothing: a string leaves it when it dies. */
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
        *PUSH(leftovers, Leftover) = (Leftover){object, (uint8_t)generation};
}

/* Oldest first. */
static void collect_leftovers(void)
{
    for (int generation = GENERATIONS; generation--;) {
        int age = host.collects_incrementally && generation == 1 ? 2 : generation;
        PyGC_Head *head = list_of(generation), *link = head;
        for (size_t i = 0; i < COUNT(remembered[generation], PyGC_Head *); i++) {
            link = ITEMS(remembered[generation], PyGC_Head *)[i];
            collect_if_unvisited((PyObject *)(link + 1), age);
        }
        while ((link = next_tracked(link)) != head)
            collect_if_unvisited((PyObject *)(link + 1), age);
        buffer_clear(&remembered[generation]);
    }
}

static int count_edge(PyObject *target, void *Py_UNUSED(argument))
{
    if (bitmap_has(&tracked, target) && !bitmap_has(&visited, target)) {
        uint32_t count = map_get(&incoming, address_key(target));
        map_set(&incoming, address_key(target), Py_MIN(count + 1, MAP_VALUE_LIMIT - 1));
    }
    return 0;
}

static void count_edges(void)
{
    while (next < COUNT(leftovers, Leftover)) {
        PyObject *object = ITEMS(leftovers, Leftover)[next++].object;
        clone_traverse(Py_TYPE(object)->tp_traverse, object, count_edge, NULL);
    }
}

static bool is_held_from_c(PyObject *object)
{
    uint32_t explained = map_get(&incoming, address_key(object));
    return !bitmap_has(&visited, object) && explained < MAP_VALUE_LIMIT - 1 && Py_REFCNT(object) > explained;
}

static void reach_held_from_c(void)
{
    while (!clone_guarded(count_edges))
        continue;
    /* Each round may uncover the C object that points at a further one. */
    for (int round = 0, found = 1; found && round < 8; round++) {
        found = 0;
        ownership_trace();
        EACH(each, leftovers, Leftover)
            if (walk_hinted_holder(each->object) && is_held_from_c(each->object)) {
                walk_reach(walk_hinted_holder(each->object), UNNAMED, each->object);
                found = 1;
            }
        walk_settle();
    }
    NodeId root = paths_group(0, "c");
    EACH(each, leftovers, Leftover)
        if (is_held_from_c(each->object))
            walk_reach(root, MEMBER_OF_ROOT, each->object);
    walk_settle();
    ownership_trace();
    map_clear(&incoming);
}

/* Starting from an instance, a class or an exception gives a cycle a better name than starting
 * from one of the lists and dicts on it. */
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
    EACH(each, leftovers, Leftover)
        node_get(generations[each->generation])->entries += !bitmap_has(&visited, each->object);
    for (int picky = 1; picky >= 0; picky--)
        EACH(each, leftovers, Leftover)
            if (!bitmap_has(&visited, each->object) && (!picky || names_its_cycle(each->object))) {
                walk_reach(generations[each->generation], MEMBER_OF_ROOT, each->object);
                walk_drain();
            }
}

/* The object in a sampled block, if its header names a type that would put it just there. */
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

/* The interpreter's method cache keeps up to a few thousand strings that nothing else refers to. */
static void claim_interpreter_caches(void)
{
    void **words = (void **)host.interpreter;
    for (size_t i = 0; i < sizeof *host.interpreter / sizeof *words; i++)
        claim(words[i]);
    void **keys = host.layout_matches ? spare_dict_keys(host.interpreter) : NULL;
    for (int i = 0; keys && i < MOST_SPARE_KEYS; i++, keys = *keys)
        claim(keys);
}

static void account_for_samples(void)
{
    size_t capacity;
    Sample *slots = samples_slots(&capacity);
    NodeId objects = paths_group(0, "unreached"), buffers = paths_group(0, "buffers");
    while (next < capacity) {
        Sample *sample = &slots[next++];
        if (!sample->block || sample->claimed)
            continue;
        PyObject *object = object_in(sample);
        if (object && (apparent_references(object) == 0 || bitmap_has(&visited, object)))
            continue; /* on a free list, or counted */
        NodeId node = buffers;
        if (object)
            node = paths_enter(objects, MEMBER_OF_ROOT, type_info(Py_TYPE(object)).shape);
        node_get(node)->entries++;
        paths_charge(node, sample->block, (size_t)sample->weight);
    }
}

void leftovers_walk(void)
{
    collect_leftovers();
    ownership_begin();
    reach_held_from_c();
    walk_count_doomed_weakrefs();
    reach_garbage();
    ownership_finish();
    clone_guarded(claim_interpreter_caches);
    for (next = 0; !clone_guarded(account_for_samples);)
        continue;
}

#include "heap/walk/walk.h"

#include "heap/cpython/prefetch.h"
#include "heap/cpython/sizes.h"
#include "heap/readers/code_readers.h"
#include "heap/readers/frames.h"
#include "heap/readers/readers.h"
#include "heap/runtime/guard.h"
#include "probe/control.h"
#include "target/frames.h"

#include <sys/mman.h>

/* A string or number below this size gets no node of its own, unless it is an item or a key of a container. */
#define OWN_NODE_BYTES 256
#define LARGE_LEAF_BYTES (64u << 10)

/* An object with more references than this is taken for a constant or a service, so links to it are not
 * recorded. */
#define SHARED_REFERENCES 32
#define SHARED_LIMIT 1500000

/* A container with a size limit of at least this is walked late. A container with a smaller limit more likely
 * holds a singleton, and the singleton should be named after that container. */
#define POSTPONED_CAP 8

/* After this many torn references in a row, the object that holds them is taken to be gone itself. */
#define MOST_TORN_IN_A_ROW 256

#define RELEASE_STEP (1u << 20)
#define PREFETCH_STAGE 3

typedef struct __attribute__((packed)) {
    uint64_t object : POINTER_WIDTH, node : 24, cluster : 24;
} Visit;

typedef struct {
    Walk *walk;
    Queue *queue;
    size_t until;
} Expansion;

Walk *walk_new(const Target *target, FrameHistory *history, int64_t checkpoint)
{
    Walk *walk = scratch_new(sizeof *walk);
    Summary *summary = &walk->summary;
    walk->target = summary->target = walk->names.target = walk->types.target = target;
    shapes_init(&summary->shapes);
    paths_init(&summary->paths, &summary->shapes);
    retained_init(&summary->retained, &summary->paths);
    walk->types.shapes = &summary->shapes;
    walk->types.names = &walk->names;
    walk->known.types = &walk->types;
    walk->ledger.summary = summary;
    walk->ledger.blocks.memory = &target->memory;
    summary->began_ns = now_ns();
    walk->ownership = (Ownership){.ledger = &walk->ledger, .known = &walk->known};
    walk->tensors.ownership = &walk->ownership;
    walk->frames = (Frames){.history = history, .checkpoint = (uint32_t)checkpoint};
    walk->queue = &walk->main_queue;
    walk->frames_root = paths_group(&summary->paths, 0, "frames");
    walk->loops_root = paths_group(&summary->paths, 0, "loops");
    walk->context_variables_root = paths_group(&summary->paths, 0, "contextvars");
    return walk;
}

static void push_visit(Buffer *visits, Address object, Owner owner)
{
    *PUSH(*visits, Visit) = (Visit){object, owner.node, owner.cluster};
}

/* Whether the collector has begun to track an object since the survey. */
static bool is_new(Walk *walk, Address object)
{
    const Target *target = walk->target;
    return !bitmap_has(&walk->known.tracked, object) && type_has(target, type_of(target, object), TYPE_HAS_GC) &&
           walk_info(walk, object)->reader != READ_CLASS && word_at(target, object - GC_HEADER_BYTES, 0);
}

static bool visit_from_outside(Walk *walk, Address object)
{
    if (bitmap_has(&walk->known.visited, object))
        return false;
    if (LIKELY(is_live_object(&walk->types, object))) {
        walk->torn_in_a_row = 0;
        return !(UNLIKELY(walk->skips_new_objects) && is_new(walk, object)) && bitmap_add(&walk->known.visited, object);
    }
    walk->summary.torn_references++;
    if (++walk->torn_in_a_row > MOST_TORN_IN_A_ROW) {
        walk->torn_in_a_row = 0;
        guard_fail();
    }
    return false;
}

inline bool walk_visit(Walk *walk, Address object)
{
    return object && (IS_INSIDE ? bitmap_add(&walk->known.visited, object)
                                              : visit_from_outside(walk, object));
}

static bool may_be_shared(const Walk *walk, Address object)
{
    uint32_t references = references_to(walk->target, object);
    return walk->in_garbage || (references > 1 && references <= SHARED_REFERENCES);
}

static inline void refer_again(Walk *walk, Owner source, Edge edge, Address object)
{
    retained_refer(&walk->summary.retained, walk->in_garbage ? (Owner){0} : source, edge, object);
}

static inline void link_to_owner(Walk *walk, Owner source, Edge edge, Address object)
{
    refer_again(walk, source, edge, object);
    /* From outside, the count of references may cost a system call, which is more than the lookup does. */
    if (IS_INSIDE && !may_be_shared(walk, object))
        return;
    NodeId target = map_get(&walk->shared, address_key(object));
    if (target && walk_node(walk, target)->parent != source.node)
        paths_link(&walk->summary.paths, source.node, target, edge);
}

static inline void remember_owner(Walk *walk, NodeId node, Address object)
{
    if (walk_node(walk, node)->plural && may_be_shared(walk, object) && walk->shared.used < SHARED_LIMIT)
        map_set(&walk->shared, address_key(object), node);
}

static inline Queue *queue_for(Walk *walk, Address object, const TypeInfo *info)
{
    if (walk->in_garbage)
        return walk->queue;
    if (info->family == FAMILY_WEAK_CONTAINER)
        return &walk->weak_queue;
    return declared_cap(walk->target, object, info) >= POSTPONED_CAP ? &walk->capped_queue : walk->queue;
}

/* Count an object under `root`, with a link from `finder`, the node that referred to it. This is for coroutines,
 * event loops and context variables, whose paths would otherwise change from one checkpoint to the next. */
static NodeId enter_under_root(Walk *walk, NodeId root, Edge member, ShapeId shape, NodeId finder, Edge edge)
{
    NodeId node = paths_enter(&walk->summary.paths, root, member, shape);
    paths_link(&walk->summary.paths, finder, node, edge);
    return node;
}

static inline Owner owner_of_new(
    Walk *walk, Owner parent, NodeId node, Address object, bool is_small, size_t leaf_bytes)
{
    uint32_t references = walk->in_garbage ? 1 : references_to(walk->target, object);
    if (references <= 1 && (is_small || walk_node(walk, node)->parent == parent.node))
        return (Owner){node, parent.cluster};
    NewObject placed = {object, references, is_small || leaf_bytes, is_small, leaf_bytes >= LARGE_LEAF_BYTES};
    return retained_place(&walk->summary.retained, parent, node, placed);
}

static void place(Walk *walk, Owner parent, NodeId node, Address object, const TypeInfo *info, Queue *queue)
{
    remember_owner(walk, node, object);
    size_t leaf_bytes = info->is_leaf ? object_size(walk->target, object, info) : 0;
    Owner owner = owner_of_new(walk, parent, node, object, false, leaf_bytes);
    if (info->is_leaf)
        charge_object(&walk->ledger, owner, object, info);
    else
        push_visit(&queue->visits, object, owner);
}

/* Queue the frame of a new generator or coroutine, and those of the ones that it awaits. */
static void reach_generators(Walk *walk, NodeId finder, Edge edge, Address generator)
{
    for (int depth = 0; generator; depth++, edge = UNNAMED) {
        Address frame = generator + walk->target->layout.generator.frame;
        NodeId node =
            enter_under_root(walk, walk->frames_root, MEMBER_OF_ROOT, shape_of_frame(&walk->types, frame), finder, edge);
        remember_owner(walk, node, generator);
        frames_add_generator(walk, node, frame, finder);
        finder = node;
        generator = depth < STACK_DEPTH ? frame_awaited(walk->target, frame) : 0;
        if (generator && !walk_visit(walk, generator)) {
            link_to_owner(walk, root_owner(node), UNNAMED, generator);
            return;
        }
    }
}

static ShapeId shape_for(Walk *walk, Address object, const TypeInfo *info)
{
    if (LIKELY(info->reader != READ_TORCH_TENSOR) || !tensor_has_graph(&walk->tensors, object))
        return shape_of(&walk->types, object, info);
    Shape plain = *shape_get(&walk->summary.shapes, info->shape);
    return shapes_add(&walk->summary.shapes, FAMILY_TENSOR_WITH_GRAPH, plain.module, plain.name, plain.is_user);
}

/* Most of a library's objects are its functions and their parts. Those that cannot grow need no nodes of their own. */
static bool is_library_code(Walk *walk, NodeId parent, Edge edge, Address function)
{
    const Shape *shape = node_shape(&walk->summary.paths, parent);
    return (shape->family == FAMILY_CLASS || shape->family == FAMILY_MODULE) && !shape->is_user &&
           edge.name_kind == NAME_IS_STR && !walk_node(walk, parent)->plural && is_bare_function(walk, function);
}

/* Returns the node of the object if that lies right under `parent`, and otherwise 0. */
static NodeId reach_new(Walk *walk, Owner parent, Edge edge, Address object, Queue *queue)
{
    const TypeInfo *info = walk_info(walk, object);
    if (info->is_leaf && edge.kind != EDGE_ITEM && edge.kind != EDGE_KEY && edge.kind != EDGE_MEMBER_OF_ROOT &&
        object_size(walk->target, object, info) < OWN_NODE_BYTES) {
        charge_object(&walk->ledger, owner_of_new(walk, parent, parent.node, object, true, 0), object, info);
    } else if (info->reader == READ_FUNCTION && is_library_code(walk, parent.node, edge, object)) {
        push_visit(&walk->queue->visits, object, parent);
    } else if (UNLIKELY(info->reader == READ_GENERATOR) && !walk->in_garbage && generator_frame(walk->target, object)) {
        reach_generators(walk, parent.node, edge, object);
    } else if (UNLIKELY(info->family == FAMILY_LOOP) && !walk->in_garbage) {
        NodeId node = enter_under_root(walk, walk->loops_root, MEMBER_OF_ROOT, info->shape, parent.node, edge);
        place(walk, root_owner(walk->loops_root), node, object, info, walk->queue);
    } else {
        NodeId node = paths_enter(&walk->summary.paths, parent.node, edge, shape_for(walk, object, info));
        place(walk, parent, node, object, info, queue ? queue : queue_for(walk, object, info));
        return node;
    }
    return 0;
}

void walk_reach(Walk *walk, Owner parent, Edge edge, Address object)
{
    if (walk_visit(walk, object))
        reach_new(walk, parent, edge, object, NULL);
    else if (object)
        link_to_owner(walk, parent, edge, object);
}

void walk_reach_again(Walk *walk, Owner parent, Address object)
{
    if (walk_visit(walk, object))
        reach_new(walk, parent, UNNAMED, object, NULL);
    else if (object)
        refer_again(walk, parent, UNNAMED, object);
}

void walk_reach_weakly(Walk *walk, Owner parent, Edge edge, Address object)
{
    if (walk_visit(walk, object))
        reach_new(walk, parent, edge, object, walk->in_garbage ? NULL : &walk->weak_queue);
}

void walk_reach_from_c(Walk *walk, NodeId root, Address object)
{
    NodeId node = walk_visit(walk, object) ? reach_new(walk, root_owner(root), MEMBER_OF_ROOT, object, NULL) : 0;
    if (node && walk->ownership.held_from_c.used < SHARED_LIMIT)
        map_set(&walk->ownership.held_from_c, address_key(object), node);
}

void walk_note_global_variable(Walk *walk, Address variable, Edge global)
{
    size_t count = COUNT(walk->variable_edges, Edge);
    if (!global.name || count + 1 == MAP_VALUE_LIMIT || map_get(&walk->edge_by_variable, address_key(variable)))
        return;
    global.kind = EDGE_NAMED_ITEM; /* which tells the analysis that this is not the variable's own name */
    *PUSH(walk->variable_edges, Edge) = global;
    map_set(&walk->edge_by_variable, address_key(variable), (uint32_t)count + 1);
}

static Edge context_edge(const Walk *walk, Address variable)
{
    Address name = WORD(walk->target, variable, context.variable_name);
    if (is_name_in_code(&walk->names, name))
        return edge_str(walk->target, EDGE_CONTEXT_VARIABLE, name);
    uint32_t number = map_get(&walk->edge_by_variable, address_key(variable));
    return number ? ITEMS(walk->variable_edges, Edge)[number - 1] : edge_c(EDGE_CONTEXT_VARIABLE, NULL);
}

void walk_reach_context_value(Walk *walk, Owner context, Address variable, Address value)
{
    Edge edge = context_edge(walk, variable);
    walk_reach(walk, context, UNNAMED, variable);
    if (!walk_visit(walk, value)) {
        link_to_owner(walk, context, edge, value);
        return;
    }
    const TypeInfo *info = walk_info(walk, value);
    if (walk->in_garbage || info->reader == READ_GENERATOR || info->family == FAMILY_LOOP) {
        reach_new(walk, context, edge, value, NULL);
        return;
    }
    NodeId root = walk->context_variables_root;
    NodeId node = enter_under_root(walk, root, edge, shape_for(walk, value, info), context.node, edge);
    walk_node(walk, node)->plural = true;
    place(walk, root_owner(root), node, value, info, queue_for(walk, value, info));
}

bool walk_absorb(Walk *walk, Owner owner, Address part)
{
    if (!walk_visit(walk, part))
        return false;
    charge_object(&walk->ledger, owner, part, walk_info(walk, part));
    return true;
}

void walk_note_weakref(Walk *walk, NodeId node, Address referent)
{
    if (!walk->in_garbage && bitmap_has(&walk->known.tracked, referent) && !bitmap_has(&walk->known.visited, referent))
        push_visit(&walk->weakrefs, referent, root_owner(node));
}

void walk_count_doomed_weakrefs(Walk *walk)
{
    EACH(weakref, walk->weakrefs, Visit)
        walk_node(walk, weakref->node)->doomed += !bitmap_has(&walk->known.visited, weakref->object);
    buffer_clear(&walk->weakrefs);
}

static void release_done_pages(Queue *queue)
{
    if (queue->done * sizeof(Visit) >= queue->released + RELEASE_STEP) {
        madvise(queue->visits.data + queue->released, RELEASE_STEP, MADV_DONTNEED);
        queue->released += RELEASE_STEP;
    }
}

static void prefetch_function(const Target *target, Address function)
{
    const Layout *layout = &target->layout;
    Address code = WORD(target, function, function.code);
    uint32_t of_code[] = {layout->code.constants,       layout->code.names,      layout->code.variable_names,
                          layout->code.variable_kinds,  layout->code.line_table, layout->code.name,
                          layout->code.exception_table, layout->code.qualname};
    uint32_t of_function[] = {layout->function.annotations, layout->function.defaults, layout->function.doc};
    for (size_t i = 0; i < LENGTH(of_code); i++)
        prefetch_object(*(const Address *)(code + of_code[i]));
    for (size_t i = 0; i < LENGTH(of_function); i++)
        prefetch_object(*(const Address *)(function + of_function[i]));
}

/* Prefetch for the coming visits in three stages: the object, then its contents, then a function's parts. Each
 * stage reads only memory that the stage before it has prefetched. */
static void prefetch_visits(const Walk *walk, const Visit *visits)
{
    const Target *target = walk->target;
    prefetch_object(visits[3 * PREFETCH_STAGE].object);
    prefetch((Address)walk_node(walk, visits[3 * PREFETCH_STAGE].node));

    Address object = visits[2 * PREFETCH_STAGE].object, type = type_of(target, object);
    Address contents = type == target->symbols.function ? WORD(target, object, function.code)
                       : type == target->symbols.dict   ? WORD(target, object, dict.keys)
                       : type == target->symbols.list   ? WORD(target, object, list.items)
                                                        : object + 64;
    for (Address line = 0; line < 3; line++)
        prefetch(contents + 64 * line);

    if (type_of(target, object = visits[PREFETCH_STAGE].object) == target->symbols.function)
        prefetch_function(target, object);
}

static void expand_visits(void *argument)
{
    const Expansion *expansion = argument;
    Walk *walk = expansion->walk;
    Queue *queue = expansion->queue;
    for (size_t size; queue->done < (size = COUNT(queue->visits, Visit)) && queue->done < expansion->until;) {
        Visit *visits = ITEMS(queue->visits, Visit);
        Visit visit = visits[queue->done++];
        if (!IS_INSIDE)
            atomic_store_explicit(&control->reached_bytes, (int64_t)walk->ledger.total_bytes, memory_order_relaxed);
        else if (queue->done + 3 * PREFETCH_STAGE < size)
            prefetch_visits(walk, visits + queue->done);
        release_done_pages(queue);
        read_object(walk, (Owner){visit.node, visit.cluster}, visit.object);
    }
}

static void expand(Walk *walk, Queue *queue, size_t until)
{
    while (!guard_run(expand_visits, &(Expansion){walk, queue, until}))
        continue;
    if (queue->done == COUNT(queue->visits, Visit))
        queue->visits.used = queue->done = queue->released = 0;
}

void walk_one_level(Walk *walk, Queue *queue)
{
    expand(walk, queue, COUNT(queue->visits, Visit));
}

void walk_drain(Walk *walk)
{
    expand(walk, walk->queue, SIZE_MAX);
}

void walk_drain_all(Walk *walk)
{
    for (;;) {
        walk_drain(walk);
        if (frames_read_pending(walk))
            continue;
        Queue *postponed = walk->capped_queue.visits.used ? &walk->capped_queue : &walk->weak_queue;
        if (!postponed->visits.used)
            return;
        walk_one_level(walk, postponed);
    }
}

void walk_begin_garbage(Walk *walk)
{
    walk->in_garbage = true;
    map_clear(&walk->shared);
}

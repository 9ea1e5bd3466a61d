#include "summary/rows.h"

#include "heap/runtime/guard.h"
#include "target/objects.h"
#include "target/strings.h"

/* A node with fewer bytes in its subtree and fewer entries than this usually gets no row (see place_nodes()).
 * Its bytes then count towards its parent. */
#define KEPT_BYTES 2048
#define KEPT_ENTRIES 8
#define KEPT_LINK_COUNT 2

/* Shared pages and aliases are listed only for subtrees of at least this size. */
#define LARGE_BYTES (64u << 10)

typedef struct {
    uint32_t parent, span, edge, name, shape, count, folded, doomed;
    uint64_t entries, cap, bytes, total;
} NodeRow;

typedef struct {
    uint32_t source, target, edge, name;
    uint64_t count;
} LinkRow;

typedef struct {
    uint32_t node, stack;
    uint64_t amount;
} TallyRow;

typedef struct {
    uint32_t stack, mount_point;
    uint64_t files, bytes, free_bytes;
} TmpfsRow;

typedef struct {
    uint64_t node, head_bytes, body_bytes;
} SharedRow;

typedef struct {
    uint64_t node, retained_bytes, native_bytes;
} RetainedRow;

typedef struct {
    uint64_t total;
    uint32_t span; /* rows in the node's subtree; 0 if the node gets no row */
    uint32_t row, next_child_row;
} Placement;

typedef struct {
    Summary *summary;
    const Paths *paths;
    const Retention *retention;
    Placement *placements;
    Rows rows;
    Map string_index, shape_index, location_index, stack_index;
    uint32_t string_count, stack_count;
} Builder;

static uint32_t string_number(Builder *builder, const char *text)
{
    size_t size = strlen(text) + 1;
    uint64_t hash = hash_bytes(text, size);
    uint32_t number = map_get(&builder->string_index, hash);
    if (!number) {
        if (builder->string_count + 1 == MAP_VALUE_LIMIT)
            return 0;
        memcpy(buffer_push(&builder->rows.strings, size), text, size);
        map_set(&builder->string_index, hash, number = ++builder->string_count);
    }
    return number - 1;
}

typedef struct {
    const Target *target;
    Edge edge;
    char text[TEXT_LIMIT];
} EdgeName;

/* In a running process, a name's str may have been freed since the walk, and a secret may lie there now. So the
 * text counts only if the str still has its hash after the text has been read. */
static void read_str_name(void *argument)
{
    EdgeName *name = argument;
    const Target *target = name->target;
    Address string = name->edge.name;
    size_t size = target->layout.str.compact_size + 4 * str_encode(target, string, name->text);
    if (string % CACHED_PAGE_BYTES + size > CACHED_PAGE_BYTES)
        memory_forget(&target->memory, string, size);
    if ((uint32_t)WORD(target, string, str.hash) != name->edge.hash)
        name->text[0] = '\0';
}

static uint32_t edge_name(Builder *builder, Edge edge)
{
    if (edge.name_kind == NAME_IS_OURS)
        return edge.name ? string_number(builder, (const char *)edge.name) : 0;
    EdgeName name;
    name.target = builder->summary->target;
    name.edge = edge;
    if (edge.name_kind == NAME_IS_C_STRING)
        memory_text(&name.target->memory, edge.name, name.text);
    else if (!guard_run(read_str_name, &name))
        return 0;
    return string_number(builder, name.text);
}

static uint32_t add_words(Buffer *rows, const uint32_t words[4])
{
    memcpy(buffer_push(rows, 4 * sizeof *words), words, 4 * sizeof *words);
    return (uint32_t)(rows->used / (4 * sizeof *words));
}

static uint32_t shape_number(Builder *builder, ShapeId id)
{
    uint32_t number = map_get(&builder->shape_index, id);
    if (!number) {
        const Shape *shape = shape_get(builder->paths->shapes, id);
        uint32_t words[] = {string_number(builder, shape->module), string_number(builder, shape->name), shape->family,
                            shape->is_user};
        map_set(&builder->shape_index, id, number = add_words(&builder->rows.shapes, words));
    }
    return number - 1;
}

static uint32_t location_number(Builder *builder, uint32_t id)
{
    uint32_t number = map_get(&builder->location_index, id);
    if (!number) {
        const Location *at = stacks_location(id);
        uint32_t words[] = {string_number(builder, stacks_text(at->file)),
                            string_number(builder, stacks_text(at->function)), (uint32_t)at->line, at->is_user};
        map_set(&builder->location_index, id, number = add_words(&builder->rows.locations, words));
    }
    return number - 1;
}

static uint32_t stack_number(Builder *builder, StackId id)
{
    uint32_t number = map_get(&builder->stack_index, id);
    if (!number) {
        const Stack *stack = stacks_get(id);
        *PUSH(builder->rows.stacks, uint32_t) = stack->depth;
        for (uint32_t i = 0; i < stack->depth; i++)
            *PUSH(builder->rows.stacks, uint32_t) = location_number(builder, stack->locations[i]);
        map_set(&builder->stack_index, id, number = ++builder->stack_count);
    }
    return number - 1;
}

static NodeId node_count(const Builder *builder)
{
    return (NodeId)COUNT(builder->paths->nodes, Node);
}

static uint64_t bytes_with_native(const Builder *builder, NodeId id)
{
    return builder->placements[id].total + builder->retention[id].native_bytes;
}

/* A child's id is always above its parent's, so a backward pass totals each subtree. */
static void total_subtrees(Builder *builder)
{
    Placement *placements = builder->placements = scratch_new(node_count(builder) * sizeof *placements);
    for (NodeId id = node_count(builder); --id;) {
        const Node *node = node_get(builder->paths, id);
        placements[node->parent].total += placements[id].total += node->bytes;
    }
}

/* Decide which nodes get a row, and number the rows depth first. A node without a row uses its parent's. */
static void place_nodes(Builder *builder)
{
    Placement *placements = builder->placements;
    for (NodeId id = node_count(builder); id--;) {
        const Node *node = node_get(builder->paths, id);
        Placement *place = &placements[id];
        if (place->span || place->total >= KEPT_BYTES || node->edge == EDGE_ROOT || node->doomed ||
            node->needs_row || node->count >= KEPT_ENTRIES || bytes_with_native(builder, id) >= LARGE_BYTES ||
            (node->entries >= KEPT_ENTRIES && place->total >= KEPT_BYTES / 8))
            place->span++;
        if (id)
            placements[node->parent].span += place->span;
    }
    placements[0].next_child_row = 1;
    for (NodeId id = 1; id < node_count(builder); id++) {
        Placement *place = &placements[id], *parent = &placements[node_get(builder->paths, id)->parent];
        place->row = place->span ? parent->next_child_row : parent->row;
        place->next_child_row = place->row + 1;
        parent->next_child_row += place->span;
    }
}

static void build_node_rows(Builder *builder)
{
    NodeRow *rows = buffer_push(&builder->rows.nodes, builder->placements[0].span * sizeof *rows);
    for (NodeId id = 0; id < node_count(builder); id++) {
        const Node *node = node_get(builder->paths, id);
        const Placement *place = &builder->placements[id];
        if (place->span)
            rows[place->row] =
                (NodeRow){builder->placements[node->parent].row, place->span, node->edge,
                          edge_name(builder, node_edge(node)), shape_number(builder, node->shape), node->count,
                          node->folded, node->doomed, node->entries, node->capped >= node->count ? node->cap : 0, 0,
                          place->total};
        rows[place->row].bytes += node->bytes;
    }
}

static LinkRow link_row(Builder *builder, const Link *link)
{
    return (LinkRow){builder->placements[link->source].row, builder->placements[link->target].row, link->edge.kind,
                     edge_name(builder, link->edge), link->count};
}

/* Whether the objects that a link refers to are large together, judged by the mean of their node. */
static bool is_large_link(const Builder *builder, const Link *link)
{
    uint64_t count = MAX(node_get(builder->paths, link->target)->count, 1);
    return bytes_with_native(builder, link->target) / count * MIN(link->count, count) >= LARGE_BYTES;
}

/* The source of a large link must have a row, or the link would be given the path of an ancestor. */
static void keep_sources(Builder *builder, const Buffer *links)
{
    EACH(link, *links, Link)
        if (is_large_link(builder, link))
            node_get(builder->paths, link->source)->needs_row = true;
}

static void build_link_rows(Builder *builder)
{
    EACH(link, builder->paths->links, Link) {
        const Node *target = node_get(builder->paths, link->target);
        if (link->count >= KEPT_LINK_COUNT && builder->placements[link->target].span)
            *PUSH(builder->rows.links, LinkRow) = link_row(builder, link);
        /* A link to a member of a root says only who led the walk to it. */
        else if (is_large_link(builder, link) && node_get(builder->paths, target->parent)->edge != EDGE_ROOT)
            *PUSH(builder->rows.aliases, LinkRow) = link_row(builder, link);
    }
    EACH(alias, builder->summary->retained.aliases, Link)
        if (is_large_link(builder, alias))
            *PUSH(builder->rows.aliases, LinkRow) = link_row(builder, alias);
}

/* A node without a row here retains just its total. The top node always gets one. */
static void build_retained_rows(Builder *builder)
{
    for (NodeId id = 0; id < node_count(builder); id++) {
        Retention each = builder->retention[id];
        uint64_t all = bytes_with_native(builder, id);
        if (!id || (builder->placements[id].span && (each.lost_bytes || each.native_bytes)))
            *PUSH(builder->rows.retained, RetainedRow) =
                (RetainedRow){builder->placements[id].row, all - MIN(each.lost_bytes, all), each.native_bytes};
    }
}

/* The top node always gets a row, which tells a reader that the shared pages were known. */
static void build_shared_rows(Builder *builder)
{
    Sharing *sharing = &builder->summary->sharing;
    const SharedBytes *totals = sharing->is_known ? sharing_by_subtree(sharing, builder->paths) : NULL;
    for (NodeId id = 0; totals && id < node_count(builder); id++)
        if (!id || (builder->placements[id].span && totals[id].head_bytes + totals[id].body_bytes >= LARGE_BYTES))
            *PUSH(builder->rows.shared, SharedRow) =
                (SharedRow){builder->placements[id].row, totals[id].head_bytes, totals[id].body_bytes};
}

Rows rows_build(Summary *summary)
{
    Builder state = {.summary = summary, .paths = &summary->paths}, *builder = &state;
    builder->retention = retained_by_node(&summary->retained);
    string_number(builder, "");
    total_subtrees(builder);
    keep_sources(builder, &summary->paths.links);
    keep_sources(builder, &summary->retained.aliases);
    place_nodes(builder);
    build_node_rows(builder);
    build_link_rows(builder);
    build_retained_rows(builder);
    build_shared_rows(builder);
    EACH(module, summary->modules, ShapeId)
        *PUSH(builder->rows.modules, uint32_t) = shape_number(builder, *module);
    EACH(usage, summary->tmpfs.usages, TmpfsUsage)
        *PUSH(builder->rows.tmpfs, TmpfsRow) =
            (TmpfsRow){stack_number(builder, usage->stack), string_number(builder, usage->mount_point), usage->files,
                       usage->bytes, usage->free_bytes};
    for (int kind = 0; kind < TALLY_KINDS; kind++)
        EACH(tally, summary->paths.tallies[kind], Tally)
            *PUSH(builder->rows.tallies[kind], TallyRow) =
                (TallyRow){builder->placements[tally->node].row, stack_number(builder, tally->stack),
                           (uint64_t)MIN(tally->amount, (double)INT64_MAX)};
    return builder->rows;
}

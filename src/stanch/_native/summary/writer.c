#include "summary/writer.h"

#include "common/text.h"
#include "heap/native/glibc_heap.h"
#include "heap/native/ownership.h"
#include "heap/native/tmpfs_usage.h"
#include "probe/shared_pages.h"
#include "sampling/malloc_sampler.h"
#include "sampling/python_sampler.h"
#include "sampling/tmpfs_files.h"
#include "summary/sharing.h"

#include <fcntl.h>

#define FORMAT_VERSION 1

/* A node with fewer bytes in its subtree and fewer entries than this usually gets no row (see place_nodes()).
 * Its bytes then count towards its parent. */
#define KEPT_BYTES 2048
#define KEPT_ENTRIES 8
#define KEPT_LINK_COUNT 2
#define KEPT_SHARED_BYTES (64u << 10)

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
    uint64_t total;
    uint32_t span; /* rows in the node's subtree; 0 if the node gets no row */
    uint32_t row, next_child_row;
} Placement;

static const char *const TALLY_TAGS[TALLY_KINDS] = {
    "sites   ", "ages    ", "parked  ", "raised  ", "native  ", "device  ", "pinned  ", "mappings", "threads ",
    "files   ", "spawns  "};

static SCRATCH Buffer placements, strings, shape_rows, node_rows, link_rows, location_rows, stack_words;
static SCRATCH Buffer tally_rows[TALLY_KINDS], tmpfs_rows, shared_rows;
static SCRATCH Map string_index, shape_index, location_index, stack_index;
static SCRATCH uint32_t string_count, stack_count;
static SCRATCH int file;

static uint32_t string_number(const char *text)
{
    size_t size = strlen(text) + 1;
    uint64_t hash = hash_bytes(text, size);
    uint32_t number = map_get(&string_index, hash);
    if (!number) {
        if (string_count + 1 == MAP_VALUE_LIMIT)
            return 0;
        memcpy(buffer_push(&strings, size), text, size);
        map_set(&string_index, hash, number = ++string_count);
    }
    return number - 1;
}

static uint32_t edge_name(Edge edge)
{
    char text[TEXT_LIMIT];
    if (!edge.name_is_str)
        return string_number(edge.name ? edge.name : "");
    text_encode((PyObject *)edge.name, text);
    return string_number(text);
}

static uint32_t add_words(Buffer *rows, const uint32_t words[4])
{
    memcpy(buffer_push(rows, 4 * sizeof *words), words, 4 * sizeof *words);
    return (uint32_t)(rows->used / (4 * sizeof *words));
}

static uint32_t shape_number(ShapeId id)
{
    uint32_t number = map_get(&shape_index, id);
    if (!number) {
        const Shape *shape = shape_get(id);
        uint32_t words[] = {string_number(shape->module), string_number(shape->name), shape->family, shape->is_user};
        map_set(&shape_index, id, number = add_words(&shape_rows, words));
    }
    return number - 1;
}

static uint32_t location_number(uint32_t id)
{
    uint32_t number = map_get(&location_index, id);
    if (!number) {
        const Location *at = stacks_location(id);
        uint32_t words[] = {string_number(stacks_text(at->file)), string_number(stacks_text(at->function)),
                            (uint32_t)at->line, at->is_user};
        map_set(&location_index, id, number = add_words(&location_rows, words));
    }
    return number - 1;
}

static uint32_t stack_number(StackId id)
{
    uint32_t number = map_get(&stack_index, id);
    if (!number) {
        const Stack *stack = stacks_get(id);
        *PUSH(stack_words, uint32_t) = stack->depth;
        for (uint32_t i = 0; i < stack->depth; i++)
            *PUSH(stack_words, uint32_t) = location_number(stack->locations[i]);
        map_set(&stack_index, id, number = ++stack_count);
    }
    return number - 1;
}

static Placement *placement(NodeId id)
{
    return &ITEMS(placements, Placement)[id];
}

/* Decide which nodes get a row, and number the rows depth first. A child's id is always above its parent's, so a
 * backward pass totals each subtree and a forward pass assigns the rows. A node without a row uses its parent's. */
static void place_nodes(void)
{
    NodeId count = (NodeId)COUNT(nodes, Node);
    buffer_push(&placements, count * sizeof(Placement));
    for (NodeId id = count; id--;) {
        const Node *node = node_get(id);
        Placement *place = placement(id);
        place->total += node->bytes;
        if (place->span || place->total >= KEPT_BYTES || node->edge == EDGE_ROOT || node->doomed ||
            node->owns_resources || node->count >= KEPT_ENTRIES ||
            (node->entries >= KEPT_ENTRIES && place->total >= KEPT_BYTES / 8))
            place->span++;
        if (id) {
            placement(node->parent)->total += place->total;
            placement(node->parent)->span += place->span;
        }
    }
    placement(0)->next_child_row = 1;
    for (NodeId id = 1; id < count; id++) {
        Placement *place = placement(id), *parent = placement(node_get(id)->parent);
        place->row = place->span ? parent->next_child_row : parent->row;
        place->next_child_row = place->row + 1;
        parent->next_child_row += place->span;
    }
}

static void build_node_rows(void)
{
    buffer_push(&node_rows, placement(0)->span * sizeof(NodeRow));
    for (NodeId id = 0; id < COUNT(nodes, Node); id++) {
        const Node *node = node_get(id);
        const Placement *place = placement(id);
        NodeRow *row = &ITEMS(node_rows, NodeRow)[place->row];
        if (place->span)
            *row = (NodeRow){placement(node->parent)->row, place->span, node->edge, edge_name(node_edge(node)),
                             shape_number(node->shape), node->count, node->folded, node->doomed, node->entries,
                             node->capped >= node->count ? node->cap : 0, 0, place->total};
        row->bytes += node->bytes;
    }
}

static void build_link_rows(void)
{
    EACH(link, links, Link)
        if (link->count >= KEPT_LINK_COUNT && placement(link->target)->span)
            *PUSH(link_rows, LinkRow) = (LinkRow){placement(link->source)->row, placement(link->target)->row,
                                                  link->edge.kind, edge_name(link->edge), link->count};
}

static void build_tmpfs_rows(void)
{
    EACH(usage, tmpfs_usage, TmpfsUsage)
        *PUSH(tmpfs_rows, TmpfsRow) = (TmpfsRow){stack_number(usage->stack), string_number(usage->mount_point),
                                                 usage->files, usage->bytes, usage->free_bytes};
}

/* The top node always gets a row, which tells a reader that the shared pages were known. */
static void build_shared_rows(void)
{
    const Sharing *totals = sharing_is_known ? sharing_by_subtree() : NULL;
    for (NodeId id = 0; totals && id < COUNT(nodes, Node); id++)
        if (!id || (placement(id)->span && totals[id].head_bytes + totals[id].body_bytes >= KEPT_SHARED_BYTES))
            *PUSH(shared_rows, SharedRow) =
                (SharedRow){placement(id)->row, totals[id].head_bytes, totals[id].body_bytes};
}

/* The running Adler-32 checksum of the file, as zlib computes it. */
static SCRATCH uint64_t sum, sum_of_sums;

static void add_to_checksum(const unsigned char *bytes, size_t size)
{
    for (size_t done = 0; done < size; sum %= 65521, sum_of_sums %= 65521)
        for (size_t end = Py_MIN(done + 65536, size); done < end; done++)
            sum_of_sums += sum += bytes[done];
}

static void write_all(const void *data, size_t size)
{
    add_to_checksum(data, size);
    while (size) {
        ssize_t written = write(file, data, size);
        if (written < 0)
            clone_abort(errno);
        data = (const char *)data + written;
        size -= (size_t)written;
    }
}

static void write_section(const char tag[8], const void *data, uint64_t size)
{
    write_all(tag, 8);
    write_all(&size, sizeof size);
    write_all(data, size);
}

static void write_vitals(const CaptureStart *start)
{
    const Collector *collector = cpython.collector;
    Py_ssize_t long_lived =
        cpython.collects_incrementally ? collector_heap_size(collector) : collector->long_lived_total;
    Py_ssize_t pending = cpython.collects_incrementally ? -1 : collector->long_lived_pending;
    uint64_t vitals[] = {
        (uint64_t)start->number, (uint64_t)start->units, start->busy_ns,
        start->resident_bytes + shared_resident_bytes, live_samples_resident_bytes() + tmpfs_files_resident_bytes(),
        python_sampler_interval(), stacks_lost(), python_sampler_repair_count(), clone_faults(),
        paths_truncated, (uint64_t)collector->enabled, (uint64_t)collector->generations[0].count,
        (uint64_t)collector->generations[0].threshold, (uint64_t)collector->generations[1].threshold,
        (uint64_t)collector->generations[2].threshold, (uint64_t)collector_runs(collector, 0),
        (uint64_t)collector_runs(collector, 1), (uint64_t)collector_runs(collector, 2),
        (uint64_t)long_lived, (uint64_t)pending,
        malloc_sampler_interval(), malloc_free_bytes, pymalloc_free_bytes, (uint64_t)start->torch_allocated_bytes,
        (uint64_t)start->torch_reserved_bytes, python_sampler_allocated_bytes(),
    };
    write_section("vitals  ", vitals, sizeof vitals);
}

void write_checkpoint(const char *path, const CaptureStart *start)
{
    string_number("");
    place_nodes();
    build_node_rows();
    build_link_rows();
    build_tmpfs_rows();
    build_shared_rows();
    for (int kind = 0; kind < TALLY_KINDS; kind++)
        EACH(tally, tallies[kind], Tally)
            *PUSH(tally_rows[kind], TallyRow) =
                (TallyRow){placement(tally->node)->row, stack_number(tally->stack), (uint64_t)tally->amount};

    if ((file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0600)) < 0)
        clone_abort(errno);
    sum = 1;
    uint64_t version = FORMAT_VERSION;
    write_section("stanchcp", &version, sizeof version);
    write_vitals(start);
    const struct {
        const char *tag;
        Buffer *rows;
    } sections[] = {{"strings ", &strings}, {"shapes  ", &shape_rows}, {"nodes   ", &node_rows},
                    {"links   ", &link_rows}, {"places  ", &location_rows}, {"stacks  ", &stack_words},
                    {"tmpfs   ", &tmpfs_rows}, {"shared  ", &shared_rows}};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(sections); i++)
        write_section(sections[i].tag, sections[i].rows->data, sections[i].rows->used);
    for (int kind = 0; kind < TALLY_KINDS; kind++)
        write_section(TALLY_TAGS[kind], tally_rows[kind].data, tally_rows[kind].used);
    uint64_t pages[] = {shared_pages.shared_bytes, shared_pages.private_bytes};
    if (shared_pages.is_measured)
        write_section("pages   ", pages, sizeof pages);
    uint32_t checksum = (uint32_t)(sum_of_sums << 16 | sum);
    write_section("end     ", &checksum, sizeof checksum);
    if (close(file) < 0)
        clone_abort(errno);
}

#include "heap/native/tensors.h"

/* A graph node's list of edges lies within its first words. */
#define GRAPH_NODE_WORDS 24
#define LARGEST_GRAPH_NODE 4096
#define LARGEST_EDGE_LIST (64u << 10)

enum { DEVICE_CPU = 0, DEVICE_META = 14, DEVICE_TYPES = 32 };

typedef struct {
    Address table, counts, data, deleter, context;
    int8_t device_type, device_index;
    int64_t size;
} StorageImpl;

typedef struct {
    Address table;
    char name[32];
    Address gradient, function;
} AutogradMeta;

typedef struct {
    Address table, counts, storage, autograd;
} TensorImpl;

typedef struct {
    Address begin, end, limit;
} Vector;

static const Blocks *blocks_of(const Tensors *tensors)
{
    return &tensors->ownership->ledger->blocks;
}

#define FIELD(blocks, base, Struct, field) memory_word((blocks)->memory, (base) + offsetof(Struct, field))

static Address if_live_block(const Blocks *blocks, Address pointer, size_t size)
{
    Block block = blocks_find(blocks, pointer);
    return block.start == pointer && block.size >= size ? pointer : 0;
}

/* Return a tensor's TensorImpl, or 0. Some releases of torch put a flag before the pointer, so try two words. */
static Address implementation(const Blocks *blocks, Address tensor)
{
    Address first = tensor + OBJECT_HEADER_BYTES;
    Address direct = if_live_block(blocks, memory_word(blocks->memory, first), sizeof(TensorImpl));
    return direct ? direct : if_live_block(blocks, memory_word(blocks->memory, first + WORD_BYTES), sizeof(TensorImpl));
}

/* Return the tensor's grad_fn, which is the newest node of its autograd graph, or 0. */
static Address graph_of(const Blocks *blocks, Address tensor)
{
    Address found = implementation(blocks, tensor);
    Address meta = found ? if_live_block(blocks, FIELD(blocks, found, TensorImpl, autograd), sizeof(AutogradMeta)) : 0;
    Address function = meta ? FIELD(blocks, meta, AutogradMeta, function) : 0;
    return blocks_find(blocks, function).start ? function : 0;
}

bool tensor_has_graph(const Tensors *tensors, Address tensor)
{
    return graph_of(blocks_of(tensors), tensor);
}

/* Return a graph node's edges. Their offset varies by release, so this takes the node's first non-empty vector. It
 * is returned as a copy, because a thread inside backward() may free the node during a capture in place. */
static Vector edges_of(const Blocks *blocks, Block graph_node)
{
    for (size_t i = 0; i < GRAPH_NODE_WORDS && i * WORD_BYTES + sizeof(Vector) <= graph_node.size; i++) {
        Vector vector;
        memory_copy(blocks->memory, graph_node.start + i * WORD_BYTES, &vector, sizeof vector);
        size_t size = vector.limit - vector.begin;
        if (vector.begin < vector.end && vector.end <= vector.limit && size < LARGEST_EDGE_LIST &&
            if_live_block(blocks, vector.begin, size))
            return vector;
    }
    return (Vector){0};
}

void tensor_claim_graph(Tensors *tensors, Owner owner, Address tensor)
{
    const Blocks *blocks = blocks_of(tensors);
    Buffer *pending = &tensors->pending;
    pending->used = 0; /* a fault may have cut the last call short */
    Address newest = graph_of(blocks, tensor);
    *PUSH(*pending, Address) = newest;
    while (pending->used) {
        pending->used -= sizeof(Address);
        Block block = blocks_find(blocks, ITEMS(*pending, Address)[COUNT(*pending, Address)]);
        if (!block.start || block.size >= LARGEST_GRAPH_NODE || !bitmap_add(&tensors->seen_graph_nodes, block.start))
            continue;
        ownership_follow(tensors->ownership, owner, block.start);
        Vector edges = edges_of(blocks, block);
        for (Address at = edges.begin; at < edges.end; at += WORD_BYTES)
            *PUSH(*pending, Address) = memory_word(blocks->memory, at);
    }
}

static Address storage_of(const Blocks *blocks, Address tensor)
{
    Address found = implementation(blocks, tensor);
    return found ? if_live_block(blocks, FIELD(blocks, found, TensorImpl, storage), sizeof(StorageImpl)) : 0;
}

void tensor_claim_storage(Tensors *tensors, Owner owner, Address tensor)
{
    const Blocks *blocks = blocks_of(tensors);
    Summary *summary = tensors->ownership->ledger->summary;
    Address storage = storage_of(blocks, tensor);
    uint32_t users = storage ? (uint32_t)FIELD(blocks, storage, StorageImpl, counts) : 0;
    NodeId node = users > 1 ? map_get(&tensors->shared_storages, address_key(storage)) : 0;
    if (node) {
        if (tensors->are_unnamed)
            return;
        retained_refer(&summary->retained, owner, UNNAMED, storage);
        if (node_get(&summary->paths, node)->plural && node_get(&summary->paths, node)->parent != owner.node)
            paths_link(&summary->paths, owner.node, node, UNNAMED);
        return;
    }
    if (users > 1) {
        ShapeId shape = shapes_add(&summary->shapes, FAMILY_OTHER, "torch.storage", "UntypedStorage", false);
        node = paths_enter(&summary->paths, owner.node, UNNAMED, shape);
        map_set(&tensors->shared_storages, address_key(storage), node);
        owner = retained_place(&summary->retained, owner, node, (NewObject){.address = storage, .references = users});
    }
    ownership_follow(tensors->ownership, owner, storage);
}

void tensor_charge_device(Tensors *tensors, NodeId node, Address tensor)
{
    const Blocks *blocks = blocks_of(tensors);
    Address storage = storage_of(blocks, tensor);
    if (!storage || map_get(&tensors->counted_storages, address_key(storage)))
        return;
    int8_t device = (int8_t)FIELD(blocks, storage, StorageImpl, device_type);
    uint64_t size = FIELD(blocks, storage, StorageImpl, size);
    if (device <= DEVICE_CPU || device == DEVICE_META || device >= DEVICE_TYPES || size >> 40)
        return;
    map_set(&tensors->counted_storages, address_key(storage), 1);
    paths_tally(&tensors->ownership->ledger->summary->paths, DEVICE, node, 0, (double)size);
}

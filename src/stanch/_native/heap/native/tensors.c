#include "heap/native/tensors.h"

#include "heap/native/glibc_heap.h"
#include "heap/native/ownership.h"

/* A graph node's list of edges lies within its first words. */
#define GRAPH_NODE_WORDS 24
#define LARGEST_GRAPH_NODE 4096
#define LARGEST_EDGE_LIST (64u << 10)

enum { DEVICE_CPU = 0, DEVICE_META = 14, DEVICE_TYPES = 32 };

typedef struct {
    void *table, *counts, *data, *deleter, *context;
    int8_t device_type, device_index;
    int64_t size;
} StorageImpl;

typedef struct {
    void *table;
    char name[32];
    void *gradient, *function;
} AutogradMeta;

typedef struct {
    void *table, *counts;
    const StorageImpl *storage;
    const AutogradMeta *autograd;
} TensorImpl;

typedef struct {
    const void *const *begin, *const *end, *const *limit;
} Vector;

static const void *if_live_block(const void *pointer, size_t size)
{
    Block block = glibc_heap_find_block(pointer);
    return block.start == pointer && block.size >= size ? pointer : NULL;
}

/* Return a tensor's TensorImpl, or NULL. Some releases of torch put a flag before the pointer, so try two words. */
static const TensorImpl *implementation(PyObject *tensor)
{
    void **words = (void **)(tensor + 1);
    const TensorImpl *direct = if_live_block(words[0], sizeof(TensorImpl));
    return direct ? direct : if_live_block(words[1], sizeof(TensorImpl));
}

/* Return the tensor's grad_fn, which is the newest node of its autograd graph, or NULL. */
static const void *graph_of(PyObject *tensor)
{
    const TensorImpl *found = implementation(tensor);
    const AutogradMeta *autograd = found ? if_live_block(found->autograd, sizeof *autograd) : NULL;
    return autograd && glibc_heap_find_block(autograd->function).start ? autograd->function : NULL;
}

bool tensor_has_graph(PyObject *tensor)
{
    return graph_of(tensor);
}

/* Return a graph node's edges. Their offset varies by release, so this takes the node's first non-empty vector. It
 * is returned as a copy, because a thread inside backward() may free the node during a capture in place. */
static Vector edges_of(Block graph_node)
{
    const void *const *words = (const void *const *)graph_node.start;
    for (size_t i = 0; i < GRAPH_NODE_WORDS && i * sizeof *words + sizeof(Vector) <= graph_node.size; i++) {
        Vector vector = *(const Vector *)(words + i);
        size_t size = (uintptr_t)vector.limit - (uintptr_t)vector.begin;
        if (vector.begin < vector.end && vector.end <= vector.limit && size < LARGEST_EDGE_LIST &&
            if_live_block(vector.begin, size))
            return vector;
    }
    return (Vector){0};
}

void tensor_claim_graph(NodeId node, PyObject *tensor)
{
    static SCRATCH Bitmap seen;
    static SCRATCH Buffer pending;
    pending.used = 0; /* a fault may have cut the last call short */
    *PUSH(pending, const void *) = graph_of(tensor);
    while (pending.used) {
        pending.used -= sizeof(void *);
        Block block = glibc_heap_find_block(ITEMS(pending, const void *)[COUNT(pending, const void *)]);
        if (!block.start || block.size >= LARGEST_GRAPH_NODE || !bitmap_add(&seen, block.start))
            continue;
        ownership_follow(node, block.start);
        Vector edges = edges_of(block);
        for (const void *const *word = edges.begin; word < edges.end; word++)
            *PUSH(pending, const void *) = *word;
    }
}

void tensor_charge_device(NodeId node, PyObject *tensor)
{
    static SCRATCH Map counted;
    const TensorImpl *found = implementation(tensor);
    const StorageImpl *storage = found ? if_live_block(found->storage, sizeof *storage) : NULL;
    if (!storage || storage->device_type <= DEVICE_CPU || storage->device_type == DEVICE_META ||
        storage->device_type >= DEVICE_TYPES || (uint64_t)storage->size >> 40 ||
        map_get(&counted, address_key(storage)))
        return;
    map_set(&counted, address_key(storage), 1);
    paths_tally(DEVICE, node, 0, (double)storage->size);
}

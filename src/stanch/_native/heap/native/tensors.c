#include "heap/native/tensors.h"

#include "heap/native/glibc_heap.h"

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

bool tensor_has_graph(PyObject *tensor)
{
    const TensorImpl *found = implementation(tensor);
    const AutogradMeta *autograd = found ? if_live_block(found->autograd, sizeof *autograd) : NULL;
    return autograd && glibc_heap_find_block(autograd->function).start;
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

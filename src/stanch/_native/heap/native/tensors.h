/* Read a PyTorch tensor's C++ structs, without torch's headers.
 *
 * A tensor's memory on the CPU is ordinary native memory. This adds what malloc cannot show: memory on a GPU, the
 * autograd graph, and the storage that views share. Every pointer is checked against the live blocks first, so a
 * release with another layout usually gives no answer rather than a wrong one. */
#pragma once

#include "heap/native/ownership.h"

typedef struct {
    Ownership *ownership;
    Bitmap seen_graph_nodes;
    Buffer pending;
    Map counted_storages, shared_storages;
    bool are_unnamed; /* the tensors still to come are held from C, as a view's base is by its views */
} Tensors;

bool tensor_has_graph(const Tensors *tensors, Address tensor);

/* Make `owner` the owner of each autograd node that the tensor leads to, unless an earlier tensor led there. Without
 * this, an unrelated object with one stale pointer into the graph's long chain would own the rest of the chain. */
void tensor_claim_graph(Tensors *tensors, Owner owner, Address tensor);

/* Make `owner` the owner of the tensor's storage. One that other tensors use too gets a path of its own under the
 * first of them, so that it can count as shared. */
void tensor_claim_storage(Tensors *tensors, Owner owner, Address tensor);

/* Tally the tensor's storage if it is on a device, once however many views share it. */
void tensor_charge_device(Tensors *tensors, NodeId node, Address tensor);

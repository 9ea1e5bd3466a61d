/* Read a PyTorch tensor's C++ structs, without torch's headers.
 *
 * A tensor's memory on the CPU is ordinary native memory. This adds what malloc cannot show: memory on a GPU,
 * and the tensor's autograd graph. Every pointer is checked against the live blocks first, so a
 * release with another layout usually gives no answer rather than a wrong one. */
#pragma once

#include "heap/native/ownership.h"

typedef struct {
    Ownership *ownership;
    Bitmap seen_graph_nodes;
    Buffer pending;
    Map counted_storages;
} Tensors;

bool tensor_has_graph(const Tensors *tensors, Address tensor);

/* Make `owner` the owner of each autograd node that the tensor leads to, unless an earlier tensor led there. Without
 * this, an unrelated object with one stale pointer into the graph's long chain would own the rest of the chain. */
void tensor_claim_graph(Tensors *tensors, Owner owner, Address tensor);

/* Tally the tensor's storage if it is on a device, once however many views share it. */
void tensor_charge_device(Tensors *tensors, NodeId node, Address tensor);

/* Read a PyTorch tensor's C++ structs, without torch's headers.
 *
 * A tensor's memory on the CPU is ordinary native memory. This adds what malloc cannot show: memory on a GPU,
 * and whether the tensor has an autograd graph. Every pointer is checked against the live blocks first, so a
 * release with another layout gives no answer rather than a wrong one. */
#pragma once

#include "summary/paths.h"

bool tensor_has_graph(PyObject *tensor);

/* Tally the tensor's storage if it is on a device, once however many views share it. */
void tensor_charge_device(NodeId node, PyObject *tensor);

/* Charge blocks of memory to their owners, in every table that counts them. */
#pragma once

#include "heap/native/blocks.h"
#include "summary/summary.h"

typedef struct {
    Summary *summary;
    Blocks blocks;
    uint64_t total_bytes;
} Ledger;

/* Add a block from Python's allocator to a node. `block` may be 0. If the block was sampled, this also tallies the
 * stack that allocated it. */
void ledger_charge(Ledger *ledger, Owner owner, Address block, size_t size);

/* Like ledger_charge(), for a block that CPython reuses through a free list. Its sample may have been taken for
 * an earlier object, so it gets little weight when the site is chosen. */
void ledger_charge_recycled(Ledger *ledger, Owner owner, Address block, size_t size);

/* Make `node` the owner of a block of malloc's. Returns false if it had an owner. */
bool ledger_take(Ledger *ledger, NodeId node, Address block);

/* Find which Python object owns each block of native memory.
 *
 * Starting from the structs of extension objects, this follows every word that points into a live block, breadth
 * first, so that a block goes to the nearest object. A stale word can give a block the wrong owner, so the
 * analysis measures growth by allocation site, and uses these owners only to choose the site's holder. */
#pragma once

#include "heap/cpython/known_objects.h"
#include "heap/native/ledger.h"

/* An object that the collector does not track, and that so far only native memory refers to. */
typedef struct {
    Address object;
    Owner owner;
} HeldObject;

typedef struct {
    Ledger *ledger;
    KnownObjects *known;
    Buffer queue;
    Buffer doubtful; /* words that are followed only after all others */
    Bitmap doubted;  /* the blocks that have such a word */
    Buffer held_objects; /* found from outside, for the walk to reach. Inside, their samples stand for them. */
    Map hints, descriptor_owners, large_owners;
    Map held_from_c; /* the nodes of the objects that only C code holds, by address */
    uint64_t words_read;
} Ownership;

/* Queue a word from the memory of `owner`'s objects, for ownership_trace() to follow if it is a pointer. */
void ownership_follow(Ownership *ownership, Owner owner, Address word);

/* The same for a pointer into memory that probably is another object's. It counts only if no other object claims it. */
void ownership_follow_last(Ownership *ownership, Owner owner, Address word);

/* Note that a word in `node`'s memory looks like a pointer to `object`. If the object turns out to be held only
 * from C, it is put under this node. ownership_hinted_holder() returns that node, or 0. */
void ownership_hint(Ownership *ownership, NodeId node, Address object);
NodeId ownership_hinted_holder(const Ownership *ownership, Address object);

/* Return the node of an object that only C code holds, or 0. A pointer to such an object which the collector was not
 * shown becomes a HIDDEN link. That is how a cycle shows which the collector cannot see. */
NodeId ownership_held_from_c(const Ownership *ownership, Address object);

void ownership_note_descriptor(Ownership *ownership, NodeId node, int descriptor);

/* Account for the strings that fixed-size native caches hold. Call this once, before the first ownership_trace(). */
void ownership_begin(Ownership *ownership);

/* Follow the queued words, and the words in every block that they lead to. */
void ownership_trace(Ownership *ownership);

/* Trace what is left, and tally the native memory that no object owns. */
void ownership_finish(Ownership *ownership);

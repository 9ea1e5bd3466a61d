/* Find which Python object owns each block of native memory.
 *
 * Starting from the structs of extension objects, this follows every word that points into a live block, breadth
 * first, so that a block goes to the nearest object. A stale word can give a block the wrong owner, so the
 * analysis measures growth by allocation site, and uses these owners only to choose the site's holder. */
#pragma once

#include "summary/paths.h"

/* Queue a word from the memory of `node`'s objects, for ownership_trace() to follow if it is a pointer. */
void ownership_follow(NodeId node, const void *word);

/* Keep a block from counting as native memory: Python's allocator took it from malloc, and the walk has charged
 * it. */
void ownership_exclude(NodeId node, const void *block);

void ownership_note_descriptor(NodeId node, int descriptor);

/* Account for the strings that fixed-size native caches hold. Call this once, before the first ownership_trace(). */
void ownership_begin(void);

/* Follow the queued words, and the words in every block that they lead to. */
void ownership_trace(void);

/* Tally the native samples that no object owns, and list the mappings, threads, descriptors and spawns. */
void ownership_finish(void);

/* Resident bytes in shared anonymous mappings. The capture's own measure of resident memory leaves them out. */
extern uint64_t shared_resident_bytes;

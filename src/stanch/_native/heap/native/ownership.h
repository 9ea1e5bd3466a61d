/* Find which Python object owns each block of native memory. Capture process only.
 *
 * From the structs of extension objects, follow every word that points into a live block, breadth
 * first, so that a block goes to the nearest object. A stale word can misdirect a block, so the
 * analysis measures growth by allocation site and treats these owners as votes.
 */
#pragma once

#include "summary/paths.h"

/* Look at one word of memory that `node`'s objects own. */
void ownership_follow(NodeId node, const void *word);

/* Note a block that Python's allocator took from malloc, and that the walk has charged. */
void ownership_exclude(NodeId node, const void *block);

void ownership_note_descriptor(NodeId node, int descriptor);

/* Call once, before the first trace. */
void ownership_begin(void);

/* Follow what has been found so far to its end. */
void ownership_trace(void);

/* Tally what no object owns, and the threads, descriptors and spawns. */
void ownership_finish(void);

/* Resident bytes in shared anonymous mappings, which a forked process does not count as its own. */
extern uint64_t shared_resident_bytes;

/* Prefetching. A capture inside the program spends most of its time on cache misses, one object after another.
 * Prefetching an object's children together lets those waits overlap. A prefetch never faults, whatever the address.
 * From outside it would be useless, since the target's addresses are not ours. */
#pragma once

#include "target/objects.h"

#define PREFETCH_BATCH 16

/* Without the empty asm, GCC decides that a function which only prefetches has no effect, and drops calls to it. */
static inline void prefetch(Address address)
{
    __builtin_prefetch((const void *)address);
    __asm__ volatile("");
}

/* Prefetch an object's header and its first fields, which often lie in the next cache line. */
static inline void prefetch_object(Address object)
{
    prefetch(object);
    prefetch(object + 48);
}

/* Call this at each index of a loop over `items`, to prefetch PREFETCH_BATCH items ahead of the loop. */
static inline void prefetch_items(Address items, size_t index, size_t count)
{
    if (IS_INSIDE)
        for (size_t i = index ? index + PREFETCH_BATCH : 0; i <= index + PREFETCH_BATCH && i < count; i++)
            prefetch_object(((const Address *)items)[i]);
}

/* Like next_entry(), and prefetch the entries ahead. */
static inline bool next_entry_prefetched(const Target *target, Entry *entry)
{
    if (IS_INSIDE)
        for (size_t i = entry->key ? PREFETCH_BATCH : 0; i <= PREFETCH_BATCH && i < entry->left; i++) {
            prefetch(*(const Address *)(entry->next_key + i * entry->key_step));
            prefetch_object(*(const Address *)(entry->next_value + i * entry->value_step));
        }
    return next_entry(target, entry);
}

#define EACH_ENTRY_PREFETCHED(entry, target, dict) \
    for (Entry entry = first_entry(target, dict); next_entry_prefetched(target, &entry);)

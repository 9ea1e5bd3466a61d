/* Read the state of the target's garbage collector. */
#pragma once

#include "target/objects.h"

#define GENERATIONS 4 /* young, middle, old, and those set aside by gc.freeze() */

/* CPython 3.14.0 to 3.14.4 do. Their generations 1 and 2 are the two halves of one old generation. */
static inline bool collects_incrementally(const Target *target)
{
    return !target->layout.collector.long_lived_pending;
}

/* Return the address of a generation, which is also that of the head of its list. */
static inline Address generation_at(const Target *target, Address collector, unsigned generation)
{
    const Layout *layout = &target->layout;
    return collector + (generation < GENERATIONS - 1
                            ? layout->collector.generations + generation * layout->generation.size
                            : layout->collector.frozen);
}

/* Return the next link in a list of the collector's, without the flags that are kept in the pointer's low bits. */
static inline Address next_link(const Target *target, Address link)
{
    return word_at(target, link, 0) & ~(Address)3;
}

static inline Address previous_link(const Target *target, Address link)
{
    return word_at(target, link, 1) & ~(Address)3;
}

/* Return how often a generation has been collected. From 3.15 on, its latest statistics lie in a ring. */
static inline uint64_t collector_runs(const Target *target, unsigned generation)
{
    const Layout *layout = &target->layout;
    Address collector = target->interpreter.collector;
    if (!is_at_least(target, 15))
        return WORD(target, collector + layout->collector.stats + generation * layout->stats.size, stats.runs);
    Address ring = WORD(target, collector, collector.stats);
    if (generation)
        ring += layout->stats.old + (generation - 1) * layout->stats.old_size;
    size_t latest = generation ? BYTE(target, ring, stats.old_index) : BYTE(target, ring, stats.young_index);
    return WORD(target, ring + latest * layout->stats.size, stats.runs);
}

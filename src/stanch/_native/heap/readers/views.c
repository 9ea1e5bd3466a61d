#include "heap/readers/views.h"

/* A view is small if its buffer is at least this many times as large. */
#define SMALL_VIEW_FACTOR 4
#define MOST_DIMENSIONS 64

static void note_view(Walk *walk, NodeId node, double shown, double whole)
{
    if (whole > 0 && shown * SMALL_VIEW_FACTOR <= whole)
        paths_tally(&walk->summary.paths, SMALL_VIEWS, node, 0, 1);
}

static double element_count(const Target *target, Address array)
{
    double count = 1;
    uint32_t dimensions = (uint32_t)MEMBER(target, array, NumpyArray, dimension_count);
    for (uint32_t i = 0; i < MIN(dimensions, MOST_DIMENSIONS); i++)
        count *= (double)word_at(target, MEMBER(target, array, NumpyArray, dimensions), i);
    return count;
}

void note_array_view(Walk *walk, NodeId node, Address array)
{
    const Target *target = walk->target;
    Address base = MEMBER(target, array, NumpyArray, base);
    if (base && is_live_object(&walk->types, base) && walk_info(walk, base)->reader == READ_NUMPY_ARRAY &&
        MEMBER(target, base, NumpyArray, element_type) == MEMBER(target, array, NumpyArray, element_type))
        note_view(walk, node, element_count(target, array), element_count(target, base));
}

void note_memory_view(Walk *walk, NodeId node, Address view)
{
    const Target *target = walk->target;
    Address buffer = MEMBER(target, view, MemoryView, buffer);
    if (buffer)
        note_view(walk, node, (double)MEMBER(target, view, MemoryView, length),
                  (double)MEMBER(target, buffer, ManagedBuffer, length));
}

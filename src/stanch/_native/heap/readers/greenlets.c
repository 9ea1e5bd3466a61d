#include "heap/readers/greenlets.h"

#include "heap/readers/frames.h"
#include "heap/runtime/guard.h"
#include "target/frames.h"

/* The frame object of a parked greenlet lies within these first words of its C++ state. Its offset varies by release. */
#define STATE_WORDS 20
#define MOST_FRAMES 100000

typedef struct {
    const Target *target;
    Address state, frame;
} Search;

static void try_word(void *argument, size_t index)
{
    Search *search = argument;
    const Target *target = search->target;
    const Memory *memory = &target->memory;
    /* A word may point to something that is no object, such as a place on a C stack. AddressSanitizer
     * would report that read in IS_EXACTLY(), so the type is read with memory_search_word(). */
    Address object = search->frame ? 0 : memory_search_word(memory, search->state + index * WORD_BYTES);
    if (!may_be_pointer(object) || object % 16 || !memory_can_read(memory, object + OBJECT_TYPE))
        return;
    if (memory_search_word(memory, object + OBJECT_TYPE) != target->symbols.frame || apparent_references(target, object) <= 0)
        return;
    Address frame = WORD(target, object, frame_object.frame);
    if (WORD(target, frame, frame.object) == object && BYTE(target, frame, frame.owner) < OWNED_BY_FRAME_OBJECT)
        search->frame = frame;
}

/* Return the innermost frame of a parked greenlet, or 0. A greenlet that runs, or has ended, has none. */
static Address top_frame(Walk *walk, Address greenlet)
{
    Search search = {walk->target, MEMBER(walk->target, greenlet, Greenlet, state), 0};
    uint64_t faults = guard_faults(); /* some words point into the stacks of threads that have ended */
    if (may_be_pointer(search.state))
        guard_each(0, STATE_WORDS, try_word, &search);
    guard_set_faults(faults);
    return search.frame;
}

bool is_parked(Walk *walk, Address greenlet)
{
    return top_frame(walk, greenlet);
}

bool read_parked_frames(Walk *walk, NodeId node, Address greenlet)
{
    const Target *target = walk->target;
    Address frame = walk->in_garbage ? 0 : top_frame(walk, greenlet);
    if (!frame)
        return false;
    /* From 3.12 on, some links between frames lie on the C stack. Greenlet takes those out when it switches. */
    Buffer *frames = &walk->frames.of_greenlet;
    frames->used = 0;
    for (size_t i = 0; frame && i < MOST_FRAMES; i++, frame = WORD(target, frame, frame.previous)) {
        if (BYTE(target, frame, frame.owner) >= OWNED_BY_FRAME_OBJECT || !IS_EXACTLY(target, frame_code(target, frame), code))
            break;
        if (frame_is_complete(target, frame))
            *PUSH(*frames, Address) = frame;
    }
    walk_node(walk, node)->needs_row = true;
    frames_add_thread(walk, node, ITEMS(*frames, Address), COUNT(*frames, Address));
    return true;
}

#include "heap/readers/greenlets.h"

#include "heap/readers/frames.h"
#include "target/frames.h"

/* The frame object of a parked greenlet lies within these first words of its C++ state. Its offset varies by release. */
#define STATE_WORDS 20
#define MOST_FRAMES 100000

/* Return the innermost frame of a parked greenlet, or 0. A greenlet that runs, or has ended, has none. */
static Address top_frame(Walk *walk, Address greenlet)
{
    const Target *target = walk->target;
    Address state = MEMBER(target, greenlet, Greenlet, state);
    for (size_t i = 0; may_be_pointer(state) && i < STATE_WORDS; i++) {
        Address object = word_at(target, state, i);
        if (!may_be_pointer(object) || !looks_like_object(&walk->known, object) || !IS_EXACTLY(target, object, frame))
            continue;
        Address frame = WORD(target, object, frame_object.frame);
        if (WORD(target, frame, frame.object) == object && BYTE(target, frame, frame.owner) < OWNED_BY_FRAME_OBJECT)
            return frame;
    }
    return 0;
}

bool is_parked(Walk *walk, Address greenlet)
{
    return top_frame(walk, greenlet);
}

void read_parked_frames(Walk *walk, NodeId node, Address greenlet)
{
    const Target *target = walk->target;
    Address frame = walk->in_garbage ? 0 : top_frame(walk, greenlet);
    if (!frame)
        return;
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
}

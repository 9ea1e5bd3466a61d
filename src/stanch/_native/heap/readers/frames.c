#include "heap/readers/frames.h"

#include "heap/cpython/sizes.h"
#include "heap/readers/code_readers.h"
#include "heap/readers/readers.h"
#include "heap/runtime/guard.h"
#include "target/frames.h"

enum { CODE_HAS_VARARGS = 4, CODE_HAS_VARKEYWORDS = 8 };

typedef struct {
    uint64_t rank; /* sort key: the high half selects a group, and the low half orders the frames in it */
    Address frame, code;
    NodeId node;
} Pending;

typedef struct {
    Address frame, list;
} ListInCall;

typedef enum { OWN_VARIABLES = 1, PASSED_IN_VARIABLES = 2 } Variables;

typedef struct {
    Walk *walk;
    Variables variables;
} Pass;

static void queue_frame(Walk *walk, NodeId node, Address frame)
{
    Address code = frame_code(walk->target, frame);
    if (!IS_EXACTLY(walk->target, code, code))
        return;
    uint64_t is_library = !node_shape(&walk->summary.paths, node)->is_user;
    uint64_t since = frame_history_since(walk->frames.history, code, walk->frames.checkpoint);
    /* The user's frames sort first, then the older ones. Ties go to the function that is defined further down
     * its file, because callers are usually written below the functions that they call. */
    uint64_t rank = is_library << 63 | since << 32 | (uint32_t)~INT(walk->target, code, code.first_line);
    *PUSH(walk->frames.pending, Pending) = (Pending){rank, frame, code, node};
}

static void tally_parked(Walk *walk, NodeId node, const Address *frames, size_t count)
{
    StackId stack = UNINTERRUPTED(stacks_from_frames(walk->target, frames, count));
    paths_tally(&walk->summary.paths, PARKED, node, stack, 1);
}

void frames_add_thread(Walk *walk, NodeId thread, const Address *frames, size_t count)
{
    const Target *target = walk->target;
    Paths *paths = &walk->summary.paths;
    for (const Address *frame = frames; frame != frames + count; frame++) {
        if (BYTE(target, *frame, frame.owner) == OWNED_BY_GENERATOR) {
            walk_reach(walk, root_owner(thread), UNNAMED, frame_generator(target, *frame));
            continue;
        }
        NodeId node = paths_enter(paths, walk->frames_root, MEMBER_OF_ROOT, shape_of_frame(&walk->types, *frame));
        paths_link(paths, thread, node, UNNAMED);
        queue_frame(walk, node, *frame);
    }
    tally_parked(walk, thread, frames, count);
}

static void note_parked_task(Walk *walk, NodeId task, Address outermost)
{
    Address chain[STACK_DEPTH];
    size_t first = STACK_DEPTH;
    chain[--first] = outermost;
    for (Address inner; first && (inner = frame_awaited(walk->target, chain[first]));)
        chain[--first] = inner + walk->target->layout.generator.frame;
    tally_parked(walk, task, chain + first, STACK_DEPTH - first);
}

void frames_add_generator(Walk *walk, NodeId node, Address frame, NodeId finder)
{
    queue_frame(walk, node, frame);
    if (node_shape(&walk->summary.paths, finder)->family == FAMILY_TASK)
        note_parked_task(walk, finder, frame);
}

void frames_note_list_in_call(Walk *walk, Address frame, Address list)
{
    Frames *frames = &walk->frames;
    if (COUNT(frames->lists_in_calls, ListInCall) + 1 == MAP_VALUE_LIMIT)
        return;
    *PUSH(frames->lists_in_calls, ListInCall) = (ListInCall){frame, list};
    if (!map_get(&frames->list_by_frame, frame / WORD_BYTES))
        map_set(&frames->list_by_frame, frame / WORD_BYTES, (uint32_t)COUNT(frames->lists_in_calls, ListInCall));
}

static void hint_lists_in_call(Walk *walk, NodeId node, Address frame)
{
    const ListInCall *lists = ITEMS(walk->frames.lists_in_calls, ListInCall);
    size_t count = COUNT(walk->frames.lists_in_calls, ListInCall);
    for (size_t n = map_get(&walk->frames.list_by_frame, frame / WORD_BYTES); n && n <= count && lists[n - 1].frame == frame; n++)
        ownership_hint(&walk->ownership, node, lists[n - 1].list);
}

/* Whether a variable is an argument or comes from an enclosing function. */
static bool is_passed_in(const Target *target, Address code, size_t index)
{
    int flags = INT(target, code, code.flags);
    int64_t arguments = (int64_t)INT(target, code, code.argument_count) + INT(target, code, code.keyword_only_count) +
                        !!(flags & CODE_HAS_VARARGS) + !!(flags & CODE_HAS_VARKEYWORDS);
    int64_t first_free = (int64_t)INT(target, code, code.variable_count) - INT(target, code, code.free_count);
    return (int64_t)index < arguments || (int64_t)index >= first_free;
}

static void read_variables(Walk *walk, Owner owner, Address frame, Address code, Variables which)
{
    const Target *target = walk->target;
    size_t count = (uint32_t)INT(target, code, code.variable_count);
    if (!frame_is_running(target, frame))
        count = MIN(frame_slots_in_use(target, frame), count);
    for (size_t i = 0; i < count; i++) {
        Address value = frame_slot(target, frame, i);
        if (!value || !(which & (is_passed_in(target, code, i) ? PASSED_IN_VARIABLES : OWN_VARIABLES)))
            continue;
        if (IS_EXACTLY(target, value, cell)) {
            walk_absorb(walk, owner, value);
            value = WORD(target, value, cell.value);
        }
        walk_reach(walk, owner, variable_edge(target, EDGE_LOCAL, code, i), value);
    }
}

/* Reach a frame's value stack and its other references. A running frame does not record how much of its value
 * stack is in use, so those slots may be stale, and serve only as hints. */
static void read_temporaries(Walk *walk, Owner owner, Address frame, Address code)
{
    const Target *target = walk->target;
    bool is_running = frame_is_running(target, frame);
    size_t end = is_running ? frame_slot_limit(target, code) : frame_slots_in_use(target, frame);
    for (size_t i = (uint32_t)INT(target, code, code.variable_count); i < end; i++)
        if (is_running)
            ownership_hint(&walk->ownership, owner.node, frame_slot(target, frame, i));
        else
            walk_reach_again(walk, owner, frame_slot(target, frame, i));
    if (is_running)
        hint_lists_in_call(walk, owner.node, frame);
    walk_reach(walk, owner, UNNAMED, frame_function(target, frame));
    walk_reach(walk, owner, ATTRIBUTE("f_locals"), WORD(target, frame, frame.locals));
    walk_absorb(walk, owner, WORD(target, frame, frame.object));
}

void frames_read(Walk *walk, Owner owner, Address frame)
{
    Address code = frame_code(walk->target, frame);
    if (!IS_EXACTLY(walk->target, code, code))
        return;
    read_variables(walk, owner, frame, code, OWN_VARIABLES | PASSED_IN_VARIABLES);
    read_temporaries(walk, owner, frame, code);
}

void frames_read_object(Walk *walk, Owner owner, Address object)
{
    const Target *target = walk->target;
    Address frame = WORD(target, object, frame_object.frame);
    if (BYTE(target, frame, frame.owner) == OWNED_BY_FRAME_OBJECT)
        frames_read(walk, owner, frame);
    walk_reach(walk, owner, ATTRIBUTE("f_back"), WORD(target, object, frame_object.back));
}

static void read_pending(void *argument, size_t index)
{
    const Pass *pass = argument;
    Walk *walk = pass->walk;
    const Target *target = walk->target;
    Pending item = ITEMS(walk->frames.batch, Pending)[index];
    Owner owner = root_owner(item.node);
    if (frame_code(target, item.frame) != item.code)
        return; /* in a running process, the call has returned since */
    read_variables(walk, owner, item.frame, item.code, pass->variables);
    if (pass->variables == OWN_VARIABLES)
        return;
    read_temporaries(walk, owner, item.frame, item.code);
    Address generator = frame_generator(target, item.frame);
    if (BYTE(target, item.frame, frame.owner) == OWNED_BY_GENERATOR && is_generator(target, generator)) {
        charge_object(&walk->ledger, owner, generator, walk_info(walk, generator));
        read_remaining(walk, owner, generator);
    }
}

bool frames_read_pending(Walk *walk)
{
    Frames *frames = &walk->frames;
    if (!frames->pending.used)
        return false;
    Buffer spare = frames->batch;
    frames->batch = frames->pending;
    frames->pending = spare;
    frames->pending.used = 0;

    Pending *items = ITEMS(frames->batch, Pending);
    size_t count = COUNT(frames->batch, Pending);
    sort_by_first_word(items, count, sizeof *items);
    for (size_t first = 0, end; first < count; first = end) {
        for (end = first; end < count && items[end].rank >> 32 == items[first].rank >> 32;)
            end++;
        /* Read frames' own locals before their arguments, so that an object is named after the variable that
         * made it. */
        for (Pass pass = {walk, OWN_VARIABLES}; pass.variables <= PASSED_IN_VARIABLES; pass.variables++) {
            guard_each(first, end, read_pending, &pass);
            walk_drain(walk);
        }
    }
    return true;
}

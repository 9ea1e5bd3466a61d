#include "heap/walk/threads.h"

#include "heap/readers/frames.h"
#include "heap/runtime/guard.h"
#include "target/frames.h"
#include "target/strings.h"

/* A pthread's id is the address of its control block, which lies a little above its stack and its thread-local
 * data. So a thread is found by trying each page above the top of its stack. */
#define ID_GRANULE 4096
#define FARTHEST_ID (256u << 10)

#define MOST_THREADS 100000
#define MOST_CHUNKS 100000

/* A running thread changes its frames within microseconds, so from outside it may take several attempts. */
#define MOST_ATTEMPTS 50

/* A call such as list(...) keeps its list within this distance on the C stack from the Python code that it runs. */
#define CALL_BYTES 1024

typedef struct {
    Walk *walk;
    Buffer threads;
    Address thread;
    Buffer frames; /* those of `thread`, innermost first */
    bool is_whole;
} Threads;

typedef struct {
    ShapeId work;   /* the thread's outermost function outside the `threading` module */
    Address object; /* the thread's threading.Thread, or 0 */
} Identity;

static bool is_thread(const Target *target, Address thread)
{
    memory_forget(&target->memory, thread, target->layout.thread.chunk_top + WORD_BYTES);
    return memory_can_read(&target->memory, thread) &&
           WORD(target, thread, thread.interpreter) == target->interpreter.address;
}

static void list_threads(void *argument)
{
    Threads *state = argument;
    const Target *target = state->walk->target;
    memory_forget(&target->memory, target->interpreter.thread_list, WORD_BYTES);
    Address thread = word_at(target, target->interpreter.thread_list, 0);
    state->threads.used = 0;
    for (; thread && COUNT(state->threads, Address) < MOST_THREADS; thread = WORD(target, thread, thread.next)) {
        if (!is_thread(target, thread))
            return;
        *PUSH(state->threads, Address) = thread;
    }
    state->is_whole = true;
}

/* Return the place of a thread's outermost frame, which is the second slot of its first chunk. */
static Address first_frame(const Target *target, Address thread)
{
    Address chunk = WORD(target, thread, thread.chunk);
    for (int i = 0; chunk && i < MOST_CHUNKS && WORD(target, chunk, chunk.previous); i++)
        chunk = WORD(target, chunk, chunk.previous);
    return chunk ? chunk + target->layout.chunk.data + WORD_BYTES : 0;
}

/* Follow the links first, and look at the frames afterwards, so that the thread has little time to move. */
static void follow_frames(Threads *state)
{
    const Target *target = state->walk->target;
    const Memory *memory = &target->memory;
    memory_forget(memory, state->thread, target->layout.thread.chunk_top + WORD_BYTES);
    if (!is_at_least(target, 13))
        memory_forget(memory, WORD(target, state->thread, thread.frame), target->layout.thread.c_frame_frame + WORD_BYTES);
    Address fresh_page = 0, milestone = 0;
    for (Address frame = thread_frame(target, state->thread); frame; frame = WORD(target, frame, frame.previous)) {
        if (frame / CACHED_PAGE_BYTES != fresh_page)
            memory_forget(memory, frame, target->layout.frame.size);
        fresh_page = frame / CACHED_PAGE_BYTES;
        if (frame == milestone)
            guard_fail(); /* the links form a loop */
        *PUSH(state->frames, Address) = frame;
        size_t count = COUNT(state->frames, Address);
        milestone = count & (count - 1) ? milestone : frame;
    }
}

static void list_frames(void *argument)
{
    Threads *state = argument;
    const Target *target = state->walk->target;
    state->frames.used = 0;
    follow_frames(state);
    Address *frames = ITEMS(state->frames, Address);
    size_t count = COUNT(state->frames, Address), kept = 0;
    Address outermost = count && !IS_INSIDE ? first_frame(target, state->thread) : 0;
    bool ends_well = !outermost;
    state->frames.used = 0;
    for (size_t i = 0; i < count; i++) {
        bool has_code = IS_EXACTLY(target, frame_code(target, frames[i]), code);
        ends_well |= frames[i] == outermost;
        if (has_code && frame_is_complete(target, frames[i]))
            frames[kept++] = frames[i];
    }
    state->frames.used = kept * sizeof(Address);
    state->is_whole = ends_well;
}

/* Run `step` until it sets `is_whole`. What the last attempt found is kept even if it does not. */
static void attempt(Threads *state, void (*step)(void *))
{
    uint64_t faults = guard_faults();
    int most = state->walk->target->memory.changes ? MOST_ATTEMPTS : 1;
    state->is_whole = false;
    for (int attempts = 0; attempts < most && !state->is_whole; attempts++) {
        guard_set_faults(faults);
        if (!guard_run(step, state) && step == list_frames)
            state->frames.used = 0;
    }
}

static void each_thread(Walk *walk, void (*step)(void *))
{
    Threads state = {.walk = walk};
    attempt(&state, list_threads);
    EACH(thread, state.threads, Address) {
        state.thread = *thread;
        attempt(&state, list_frames);
        guard_run(step, &state);
    }
    buffer_clear(&state.threads);
    buffer_clear(&state.frames);
}

static void note_code(void *argument)
{
    Threads *state = argument;
    EACH(frame, state->frames, Address)
        names_note(&state->walk->names, frame_code(state->walk->target, *frame));
}

/* Search the C stack from `start` upwards for lists that have one reference and some items. */
static void search_call(Walk *walk, Address caller, Address start)
{
    const Target *target = walk->target;
    for (Address at = start; at < start + CALL_BYTES && memory_can_read(&target->memory, at); at += WORD_BYTES) {
        Address word = memory_search_word(&target->memory, at);
        if (word % 16 == 0 && bitmap_has(&walk->known.tracked, word) && IS_EXACTLY(target, word, list) &&
            references_to(target, word) == 1 && size_of(target, word))
            frames_note_list_in_call(walk, caller, word);
    }
}

/* Each time that C code runs Python code, the interpreter puts a struct on the C stack. From 3.12 on that is a frame
 * without code. In 3.11 it has a pointer to its innermost frame and then one to the struct before it. */
static void note_lists_in_calls(void *argument)
{
    Threads *state = argument;
    const Target *target = state->walk->target;
    if (is_at_least(target, 12)) {
        EACH(frame, state->frames, Address) {
            Address entry = WORD(target, *frame, frame.previous);
            if (entry && BYTE(target, entry, frame.owner) > OWNED_BY_FRAME_OBJECT && WORD(target, entry, frame.previous))
                search_call(state->walk, WORD(target, entry, frame.previous), entry + target->layout.frame.size);
        }
        return;
    }
    Address inner = WORD(target, state->thread, thread.frame);
    for (size_t left = COUNT(state->frames, Address); inner && left; left--) {
        Address outer = memory_word(&target->memory, inner + target->layout.thread.c_frame_frame + WORD_BYTES);
        if (outer && WORD(target, outer, thread.c_frame_frame))
            search_call(state->walk, WORD(target, outer, thread.c_frame_frame), inner);
        inner = outer;
    }
}

static void survey_thread(void *argument)
{
    const Threads *state = argument;
    note_code(argument);
    /* The C stack of a running process changes as it is read, so a list would have another name in each checkpoint. */
    if (state->walk->target->memory.changes)
        return;
    uint64_t faults = guard_faults(); /* the search may run off the end of a stack, which loses nothing */
    guard_run(note_lists_in_calls, argument);
    guard_set_faults(faults);
}

void threads_survey(Walk *walk)
{
    each_thread(walk, survey_thread);
}

void threads_postpone_registry(Walk *walk, NodeId module, Address globals)
{
    walk_reach_weakly(walk, root_owner(module), ATTRIBUTE("_active"), dict_lookup(walk->target, globals, "_active"));
}

static Identity identify(Walk *walk, const Buffer *frames)
{
    const Target *target = walk->target;
    Identity found = {SHAPE_NONE, 0};
    EACH(frame, *frames, Address) {
        ShapeId id = shape_of_frame(&walk->types, *frame);
        const Shape *shape = shape_get(&walk->summary.shapes, id);
        if (strcmp(shape->module, "threading") != 0)
            found.work = id;
        else if (strcmp(shape->name, "Thread._bootstrap") == 0 &&
                 INT(target, frame_code(target, *frame), code.argument_count))
            found.object = frame_slot(target, *frame, 0);
    }
    return found;
}

/* Charge the pages that a thread's Python frames use now. Pages that a deeper call once touched
 * stay resident but are left out, because they would make a pool's threads seem to grow one after another. */
static void charge_frames(Walk *walk, Owner owner, Address thread)
{
    const Target *target = walk->target;
    Address chunk = WORD(target, thread, thread.chunk);
    if (!chunk)
        return;
    size_t bytes = MIN((WORD(target, thread, thread.chunk_top) - chunk + 4095) & ~4095u, WORD(target, chunk, chunk.size));
    for (int i = 0; i < MOST_CHUNKS && (chunk = WORD(target, chunk, chunk.previous)); i++)
        bytes += WORD(target, chunk, chunk.size);
    ledger_charge(&walk->ledger, owner, 0, bytes);
}

static void reach_thread(void *argument)
{
    Threads *state = argument;
    Walk *walk = state->walk;
    const Target *target = walk->target;
    Address thread = state->thread;
    Identity identity = identify(walk, &state->frames);
    NodeId root = paths_group(&walk->summary.paths, 0, "threads");
    Owner owner = root_owner(paths_enter(&walk->summary.paths, root, MEMBER_OF_ROOT, identity.work));
    walk_node(walk, root)->entries++;
    map_set(&walk->thread_nodes, WORD(target, thread, thread.id) / ID_GRANULE, owner.node);
    frames_add_thread(walk, owner.node, ITEMS(state->frames, Address), COUNT(state->frames, Address));
    walk_reach(walk, owner, UNNAMED, identity.object);
    walk_reach(walk, owner, ATTRIBUTE("context"), WORD(target, thread, thread.context));
    walk_reach_weakly(walk, owner, ATTRIBUTE("state"), WORD(target, thread, thread.dict));
    /* An exception that is being handled passes soon, so what the running frames hold too keeps their name. */
    walk_reach_weakly(walk, owner, ATTRIBUTE("exception"), WORD(target, thread, thread.exception));
    walk_reach(walk, owner, ATTRIBUTE("trace function"), WORD(target, thread, thread.trace));
    walk_reach(walk, owner, ATTRIBUTE("profile function"), WORD(target, thread, thread.profile));
    charge_frames(walk, owner, thread);
}

void threads_reach(Walk *walk)
{
    paths_group(&walk->summary.paths, 0, "threads");
    each_thread(walk, reach_thread);
}

NodeId threads_node(const Walk *walk, Address stack_top)
{
    NodeId node = 0;
    for (Address above = 0; !node && above <= FARTHEST_ID; above += ID_GRANULE)
        node = map_get(&walk->thread_nodes, (stack_top + above) / ID_GRANULE);
    return node;
}

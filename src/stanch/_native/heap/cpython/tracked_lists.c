#include "heap/cpython/tracked_lists.h"

#include "heap/cpython/prefetch.h"
#include "heap/runtime/guard.h"
#include "probe/control.h"

/* When a link leads nowhere, its object has died, or a collection is rearranging the list. The walk then goes on from
 * the latest of these earlier links whose object still lives. */
#define REMEMBERED_LINKS 256

/* A young list changes all the time and holds little, so it gets few repairs. An old one gets a pause before each,
 * which gives a full collection time to end. The watchdog's ticks cut the pauses to under a second in all. */
#define MOST_YOUNG_REPAIRS 4
#define MOST_OLD_REPAIRS 200
#define LONGEST_PAUSE_NS 20000000

typedef struct {
    Types *types;
    void (*visit)(void *, Address);
    void *argument;
    Address head, link, remembered[REMEMBERED_LINKS];
    size_t steps, remembered_count;
    bool has_ended;
} Follower;

static bool is_any_head(const Target *target, Address link)
{
    for (unsigned generation = 0; generation < GENERATIONS; generation++)
        if (link == generation_at(target, target->interpreter.collector, generation))
            return true;
    return false;
}

static bool is_linked(Types *types, Address link)
{
    return is_live_object(types, link + GC_HEADER_BYTES) && memory_can_read(&types->target->memory, link) &&
           next_link(types->target, link);
}

static void follow_inside(void *argument)
{
    Follower *follower = argument;
    const Target *target = follower->types->target;
    for (Address link = follower->link; (link = next_link(target, link)) != follower->head;) {
        prefetch(link + 256); /* the next object is often allocated just after this one */
        follower->visit(follower->argument, link + GC_HEADER_BYTES);
    }
}

static void follow_from_outside(void *argument)
{
    Follower *follower = argument;
    const Target *target = follower->types->target;
    Address milestone = 0;
    for (size_t count = 1;; count++) {
        Address link = next_link(target, follower->link);
        /* A collection may have moved these objects to an older list, whose head then ends this one. */
        if ((follower->has_ended = is_any_head(target, link)) || link == milestone || !is_linked(follower->types, link))
            return;
        milestone = count & (count - 1) ? milestone : link;
        follower->link = follower->remembered[follower->steps++ % REMEMBERED_LINKS] = link;
        follower->remembered_count = MIN(follower->remembered_count + 1, REMEMBERED_LINKS);
        follower->visit(follower->argument, link + GC_HEADER_BYTES);
    }
}

static void step_back(Follower *follower)
{
    for (; follower->remembered_count; follower->remembered_count--, follower->steps--)
        if (is_linked(follower->types, follower->link = follower->remembered[(follower->steps - 1) % REMEMBERED_LINKS]))
            return;
    follower->link = follower->head;
}

void each_tracked(Types *types, unsigned generation, Address after, void (*visit)(void *, Address), void *argument)
{
    const Target *target = types->target;
    Address head = generation_at(target, target->interpreter.collector, generation);
    Follower follower = {types, visit, argument, head, after ? after - GC_HEADER_BYTES : head, {0}, 0, 0, false};
    if (IS_INSIDE) {
        guard_run(follow_inside, &follower);
        return;
    }
    bool is_old = generation >= 2;
    int most_repairs = !target->memory.changes ? 0 : is_old ? MOST_OLD_REPAIRS : MOST_YOUNG_REPAIRS;
    uint64_t faults = guard_faults();
    for (int repairs = 0; guard_run(follow_from_outside, &follower), !follower.has_ended && repairs < most_repairs;) {
        if (is_old)
            sleep_briefly(LONGEST_PAUSE_NS / MOST_OLD_REPAIRS * repairs);
        repairs++;
        memory_forget_all(&target->memory);
        step_back(&follower);
    }
    guard_set_faults(faults);
}

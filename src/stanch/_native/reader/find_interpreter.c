#include "reader/find_interpreter.h"

#include "heap/runtime/guard.h"
#include "probe/control.h"
#include "target/collector.h"
#include "target/strings.h"

/* The parts that are searched for lie within this many words of the start of their struct. */
#define SEARCHED_WORDS 2048

/* The main interpreter is a member of the runtime's struct, which is smaller than this. */
#define LARGEST_RUNTIME_BYTES (2u << 20)

#define ATTEMPTS 10

typedef struct {
    Target *target;
    Interpreter found;
} Search;

/* Each of the next three functions tests one word of the interpreter's struct, and keeps the first match. */
static void test_first_thread(void *argument, size_t index)
{
    Search *search = argument;
    const Target *target = search->target;
    Address thread = search->found.thread_list ? 0 : word_at(target, search->found.address, index);
    if (may_be_pointer(thread) && WORD(target, thread, thread.interpreter) == search->found.address &&
        !WORD(target, thread, thread.previous) && (WORD(target, thread, thread.id) || WORD(target, thread, thread.next)))
        search->found.thread_list = search->found.address + index * WORD_BYTES;
}

static void test_modules(void *argument, size_t index)
{
    Search *search = argument;
    const Target *target = search->target;
    Address dict = search->found.modules ? 0 : word_at(target, search->found.address, index);
    if (!IS_EXACTLY(target, dict, dict))
        return;
    Address globals = module_dict(target, dict_lookup(target, dict, "sys"));
    Address spec = dict_lookup(target, globals, "__spec__");
    if (!spec || !type_has(target, type_of(target, spec), TYPE_IS_HEAP_TYPE))
        return;
    search->found.class_traverse = WORD(target, type_of(target, spec), type.traverse);
    search->found.layout_matches = index * WORD_BYTES == target->layout.interpreter.modules;
    search->found.modules = dict;
}

static void test_collector(void *argument, size_t index)
{
    Search *search = argument;
    const Target *target = search->target;
    Address collector = search->found.address + index * WORD_BYTES;
    if (search->found.collector || (uint32_t)INT(target, collector, collector.enabled) > 1)
        return;
    for (unsigned generation = 0; generation < GENERATIONS; generation++)
        if (!may_be_pointer(next_link(target, generation_at(target, collector, generation))))
            return;
    Address frozen = generation_at(target, collector, GENERATIONS - 1);
    if (previous_link(target, next_link(target, frozen)) == frozen &&
        IS_EXACTLY(target, WORD(target, collector, collector.garbage), list))
        search->found.collector = collector;
}

static void test_interpreter(void *argument, size_t index)
{
    Target *target = argument;
    Address runtime = target->symbols.runtime;
    Search search = {target, {.address = target->interpreter.address ? 0 : word_at(target, runtime, index)}};
    if (search.found.address - runtime >= LARGEST_RUNTIME_BYTES || !search.found.address)
        return;
    guard_each(0, SEARCHED_WORDS, test_first_thread, &search);
    if (search.found.thread_list) {
        guard_each(0, SEARCHED_WORDS, test_modules, &search);
        guard_each(0, SEARCHED_WORDS, test_collector, &search);
    }
    if (search.found.modules && search.found.collector)
        target->interpreter = search.found;
}

bool find_interpreter(Target *target)
{
    /* A thread that starts or ends at that moment can spoil an attempt. The watchdog's next tick ends a wait. */
    for (int attempt = 0; attempt < ATTEMPTS && !target->interpreter.address; attempt++) {
        if (attempt && target->memory.changes)
            sleep_briefly(500000L << attempt);
        memory_forget_all(&target->memory);
        guard_each(0, SEARCHED_WORDS, test_interpreter, target);
    }
    return target->interpreter.address;
}

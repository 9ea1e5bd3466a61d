#include "heap/walk/roots.h"

#include "common/user_files.h"
#include "heap/cpython/prefetch.h"
#include "heap/native/survey.h"
#include "heap/readers/attributes.h"
#include "heap/readers/readers.h"
#include "heap/runtime/guard.h"
#include "heap/walk/sampled.h"
#include "heap/walk/threads.h"
#include "heap/walk/unreached.h"
#include "probe/control.h"
#include "target/strings.h"

/* The walk follows the globals of the user's modules this many edges deep before it expands those of libraries. */
#define USER_HEAD_START 3
#define MOST_ATTEMPTS 5

/* An entry of sys.modules. It has a node only if it is a module that no earlier entry has too. */
typedef struct {
    Address key, module, dict;
    NodeId node;
    bool is_user;
} Module;

typedef enum { DEFINED_HERE, OF_USER_MODULES, OF_LIBRARIES } Globals;

typedef struct {
    Walk *walk;
    NodeId root;
    Buffer modules;
    Queue user_queue;
    Globals wanted;
} Roots;

/* List the modules so that a module that defines an object comes before those that import it. sys.modules has
 * that order, because it lists modules as their imports finish. Only __main__ must be moved to the end. */
static void list_modules(void *argument)
{
    Roots *roots = argument;
    const Target *target = roots->walk->target;
    memory_forget_all(&target->memory);
    roots->modules.used = 0;
    Address main = dict_lookup(target, target->interpreter.modules, "__main__");
    for (int wants_main = 0; wants_main <= 1; wants_main++)
        EACH_ENTRY(entry, target, target->interpreter.modules)
            if ((entry.value == main) == wants_main)
                *PUSH(roots->modules, Module) = (Module){.key = entry.key, .module = entry.value};
}

/* List the script, which may be another than the command names, and the extensions. */
static void list_if_notable(Summary *summary, ShapeId id, const char *path)
{
    Shape module = *shape_get(&summary->shapes, id);
    const char *slash = strrchr(path, '/'), *file = slash ? slash + 1 : path, *ending = strrchr(file, '.');
    if (ending && (strcmp(ending, ".so") == 0 || strcmp(module.module, "__main__") == 0))
        *PUSH(summary->modules, ShapeId) = shapes_add(&summary->shapes, FAMILY_MODULE, module.module, file, module.is_user);
}

static void add_module(void *argument, size_t index)
{
    Roots *roots = argument;
    Walk *walk = roots->walk;
    const Target *target = walk->target;
    Module *module = &ITEMS(roots->modules, Module)[index];
    Address dict = module_dict(target, module->module);
    if (!IS_EXACTLY(target, dict, dict) || !type_has(target, type_of(target, module->key), TYPE_IS_STR) ||
        !walk_visit(walk, module->module))
        return;
    char file[TEXT_LIMIT];
    str_encode(target, dict_lookup(target, dict, "__file__"), file);
    /* Prefer __name__ to the key, which may be an alias such as os.path. Functions and classes use the real
     * name. */
    Address name = dict_lookup(target, dict, "__name__");
    module->dict = dict;
    module->is_user = is_user_file(file);
    ShapeId shape = types_add_module(&walk->types, IS_EXACTLY(target, name, str) ? name : module->key, dict, module->is_user);
    list_if_notable(&walk->summary, shape, file);
    module->node = paths_enter(&walk->summary.paths, roots->root, MEMBER_OF_ROOT, shape);
    walk_node(walk, roots->root)->entries++;
    walk_absorb(walk, root_owner(module->node), dict);
}

static void postpone_thread_registry(void *argument, size_t index)
{
    Roots *roots = argument;
    const Module *module = &ITEMS(roots->modules, Module)[index];
    if (module->node && strcmp(node_shape(&roots->walk->summary.paths, module->node)->module, "threading") == 0)
        threads_postpone_registry(roots->walk, module->node, module->dict);
}

static bool is_defined_in(Walk *walk, const Module *module, Address value)
{
    const Target *target = walk->target;
    if (bitmap_has(&walk->known.visited, value) || !is_live_object(&walk->types, value))
        return false;
    Reader reader = walk_info(walk, value)->reader;
    if (reader == READ_LRU_CACHE)
        value = MEMBER(target, value, LruCache, function);
    if (IS_EXACTLY(target, value, function))
        return WORD(target, value, function.globals) == module->dict;
    if (reader != READ_CLASS)
        return false;
    ShapeId shape = type_info(&walk->types, value)->shape;
    return strcmp(shape_get(&walk->summary.shapes, shape)->module,
                  node_shape(&walk->summary.paths, module->node)->module) == 0;
}

static void reach_globals(void *argument, size_t index)
{
    Roots *roots = argument;
    Walk *walk = roots->walk;
    const Module *module = &ITEMS(roots->modules, Module)[index];
    bool wants_all = roots->wanted != DEFINED_HERE;
    if (!module->node || (wants_all && module->is_user != (roots->wanted == OF_USER_MODULES)))
        return;
    Owner owner = root_owner(module->node);
    walk->queue = module->is_user ? &roots->user_queue : &walk->main_queue;
    EACH_ENTRY_PREFETCHED(entry, walk->target, module->dict)
        if (wants_all || is_defined_in(walk, module, entry.value)) {
            walk_reach_again(walk, owner, entry.key);
            walk_reach(walk, owner, global_edge(walk, entry.key), entry.value);
            if (is_live_object(&walk->types, entry.value) && IS_EXACTLY(walk->target, entry.value, context_variable))
                walk_note_global_variable(walk, entry.value, global_edge(walk, entry.key));
        }
    if (wants_all)
        read_remaining(walk, owner, module->module);
}

static void reach_module_entry(void *argument, size_t index)
{
    Roots *roots = argument;
    const Module *module = &ITEMS(roots->modules, Module)[index];
    walk_reach(roots->walk, root_owner(roots->root), UNNAMED, module->key);
    walk_reach(roots->walk, root_owner(roots->root), ITEM, module->module);
}

static void absorb_module_table(void *argument)
{
    Roots *roots = argument;
    walk_absorb(roots->walk, root_owner(roots->root), roots->walk->target->interpreter.modules);
}

/* Walk from the modules' globals. The order decides the name of an object that several globals refer to: first
 * the module that defines a function or class, then the user's modules, then libraries. */
static void reach_modules(Walk *walk)
{
    Roots roots = {.walk = walk, .root = paths_group(&walk->summary.paths, 0, "modules")};
    for (int attempts = 1; !guard_run(list_modules, &roots); attempts++)
        if (attempts == MOST_ATTEMPTS)
            guard_abort(OUTCOME_NO_INTERPRETER);
    size_t count = COUNT(roots.modules, Module);
    guard_run(absorb_module_table, &roots);
    guard_each(0, count, add_module, &roots);
    guard_each(0, count, postpone_thread_registry, &roots);
    for (roots.wanted = DEFINED_HERE; roots.wanted <= OF_LIBRARIES; roots.wanted++)
        guard_each(0, count, reach_globals, &roots);

    walk->queue = &roots.user_queue;
    for (int level = 1; level < USER_HEAD_START; level++)
        walk_one_level(walk, &roots.user_queue);
    walk->queue = &walk->main_queue;
    walk_one_level(walk, &roots.user_queue);
    buffer_clear(&roots.user_queue.visits);
    guard_each(0, count, reach_module_entry, &roots);
}

static void reach_if_tracked(Walk *walk, NodeId root, const char *name, Address object)
{
    if (bitmap_has(&walk->known.tracked, object))
        walk_reach(walk, root_owner(root), ATTRIBUTE(name), object);
}

/* Each callback is a function, its arguments and its keywords: from 3.14 on in a tuple, and earlier in a struct. */
static void reach_atexit(Walk *walk, NodeId root)
{
    const Target *target = walk->target;
    Owner owner = root_owner(paths_enter(&walk->summary.paths, root, ATTRIBUTE("atexit callbacks"), SHAPE_NONE));
    Address calls = WORD(target, target->interpreter.address, interpreter.atexit_callbacks);
    bool has_objects = is_at_least(target, 14);
    if (has_objects && (!bitmap_has(&walk->known.tracked, calls) || !IS_EXACTLY(target, calls, list) ||
                        !walk_absorb(walk, owner, calls)))
        return;
    size_t count = has_objects ? size_of(target, calls)
                               : (uint32_t)INT(target, target->interpreter.address, interpreter.atexit_count);
    if (has_objects)
        calls = WORD(target, calls, list.items);
    else
        ledger_charge(&walk->ledger, owner, calls, count * WORD_BYTES);
    for (size_t i = 0; i < count; i++) {
        Address call = word_at(target, calls, i);
        if (!call)
            continue;
        walk_node(walk, owner.node)->entries++;
        if (has_objects)
            walk_absorb(walk, owner, call);
        else
            ledger_charge(&walk->ledger, owner, call, 3 * WORD_BYTES);
        for (size_t part = 0; part < (has_objects ? tuple_length(target, call) : 3); part++)
            walk_reach(walk, owner, ITEM, word_at(target, has_objects ? tuple_items(target, call) : call, part));
    }
}

/* Walk from the callbacks that the interpreter holds. If its struct is not laid out as in our tables, this is
 * skipped, and the callbacks are found later as objects held from C. */
static void reach_interpreter(void *argument)
{
    Walk *walk = argument;
    const Target *target = walk->target;
    Address state = target->interpreter.address;
    if (!target->interpreter.layout_matches)
        return;
    NodeId root = paths_group(&walk->summary.paths, 0, "interpreter");
    reach_if_tracked(walk, root, "os.register_at_fork(before)", WORD(target, state, interpreter.before_fork));
    reach_if_tracked(walk, root, "os.register_at_fork(after_in_parent)",
                     WORD(target, state, interpreter.after_fork_in_parent));
    reach_if_tracked(walk, root, "os.register_at_fork(after_in_child)",
                     WORD(target, state, interpreter.after_fork_in_child));
    reach_atexit(walk, root);
    reach_if_tracked(walk, root, "sys.addaudithook callbacks", WORD(target, state, interpreter.audit_hooks));
}

void roots_walk(Walk *walk)
{
    Unreached *unreached = scratch_part(sizeof *unreached);
    unreached->walk = walk;
    sharing_begin(&walk->summary.sharing);
    survey_allocators(&walk->ledger.blocks, &walk->summary);
    unreached_survey(unreached);
    threads_survey(walk);
    names_learn(&walk->names);

    reach_modules(walk);
    guard_run(reach_interpreter, walk);
    walk_drain(walk);
    threads_reach(walk);
    walk_drain_all(walk);
    control->reached_bytes = (int64_t)walk->ledger.total_bytes;
    unreached_walk(unreached);
    if (IS_INSIDE)
        sampled_account_for_rest(walk);
}

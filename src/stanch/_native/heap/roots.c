#include "heap/roots.h"

#include "common/text.h"
#include "heap/clone.h"
#include "heap/cpython/attributes.h"
#include "heap/cpython/frames.h"
#include "heap/cpython/readers.h"
#include "heap/cpython/threads.h"
#include "heap/names.h"
#include "heap/native/glibc_heap.h"
#include "heap/prefetch.h"
#include "heap/unreached.h"
#include "heap/walk.h"
#include "probe/control.h"

/* The walk follows the globals of the user's modules this many edges deep before it expands those of libraries. */
#define USER_HEAD_START 3

typedef struct {
    PyObject *module, *name, *dict;
    NodeId node;
    bool is_user;
} Module;

static SCRATCH Buffer modules;
static SCRATCH Queue user_queue;

static void add_module(NodeId root, PyObject *key, PyObject *module)
{
    PyObject *dict = PyModule_Check(module) ? PyModule_GetDict(module) : NULL;
    if (!dict || !PyUnicode_Check(key) || !bitmap_add(&visited, module))
        return;
    char file[TEXT_LIMIT];
    text_encode(dict_lookup(dict, "__file__"), file);
    /* Prefer __name__ to the key, which may be an alias such as os.path. Functions and classes use the real
     * name. */
    PyObject *name = dict_lookup(dict, "__name__");
    name = name && PyUnicode_CheckExact(name) ? name : key;
    bool is_user = is_user_file(file);
    NodeId node = paths_enter(root, MEMBER_OF_ROOT, type_info_add_module(name, dict, is_user));
    node_get(root)->entries++;
    walk_absorb(node, dict);
    *PUSH(modules, Module) = (Module){module, name, dict, node, is_user};
}

/* List the modules so that a module that defines an object comes before those that import it. sys.modules has
 * that order, because it lists modules as their imports finish. Only __main__ must be moved to the end. */
static void find_modules(void)
{
    NodeId root = paths_group(0, "modules");
    walk_absorb(root, cpython.modules);
    PyObject *key, *module, *main_key = NULL, *main = dict_lookup(cpython.modules, "__main__");
    for (Py_ssize_t position = 0; PyDict_Next(cpython.modules, &position, &key, &module);)
        if (module == main)
            main_key = key;
        else
            add_module(root, key, module);
    if (main_key)
        add_module(root, main_key, main);
}

static bool is_defined_in(const Module *module, PyObject *value)
{
    TypeInfo info = type_info(Py_TYPE(value));
    if (info.reader == READ_LRU_CACHE)
        value = ((LruCache *)value)->function;
    if (value && PyFunction_Check(value))
        return ((PyFunctionObject *)value)->func_globals == module->dict;
    if (info.reader != READ_CLASS)
        return false;
    return strcmp(shape_get(type_info((PyTypeObject *)value).shape)->module,
                  shape_get(node_get(module->node)->shape)->module) == 0;
}

static void reach_globals(const Module *module, bool only_defined_here, Queue *library_queue)
{
    walk_queue = module->is_user ? &user_queue : library_queue;
    EACH_ENTRY(entry, module->dict) {
        if (only_defined_here && (bitmap_has(&visited, entry.value) || !is_defined_in(module, entry.value)))
            continue;
        walk_reach(module->node, UNNAMED, entry.key);
        walk_reach(module->node, global_edge(entry.key), entry.value);
    }
    if (!only_defined_here)
        read_remaining(module->node, module->module);
}

/* Walk from the modules' globals. The order decides the name of an object that several globals refer to: first
 * the module that defines a function or class, then the user's modules, then libraries. */
static void reach_modules(void)
{
    Queue *library_queue = walk_queue;
    EACH(module, modules, Module)
        if (text_equals(module->name, "threading"))
            threads_postpone_registry(module->node, module->dict);
    EACH(module, modules, Module)
        reach_globals(module, true, library_queue);
    EACH(module, modules, Module)
        if (module->is_user)
            reach_globals(module, false, library_queue);
    EACH(module, modules, Module)
        if (!module->is_user)
            reach_globals(module, false, library_queue);

    walk_queue = &user_queue;
    for (int level = 1; level < USER_HEAD_START; level++)
        walk_one_level(&user_queue);
    walk_queue = library_queue;
    walk_one_level(&user_queue);

    NodeId root = paths_group(0, "modules");
    PyObject *key, *entry;
    for (Py_ssize_t position = 0; PyDict_Next(cpython.modules, &position, &key, &entry);) {
        walk_reach(root, UNNAMED, key);
        walk_reach(root, ITEM, entry);
    }
}

static void reach_if_tracked(NodeId root, const char *name, PyObject *object)
{
    if (bitmap_has(&tracked, object))
        walk_reach(root, ATTRIBUTE(name), object);
}

static void reach_atexit(NodeId root, const struct atexit_state *state)
{
    NodeId node = paths_enter(root, ATTRIBUTE("atexit callbacks"), SHAPE_NONE);
#if PY_314
    if (!bitmap_has(&tracked, state->callbacks) || !walk_absorb(node, state->callbacks))
        return;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(state->callbacks); i++) {
        PyObject *call = PyList_GET_ITEM(state->callbacks, i); /* a tuple of function, arguments and keywords */
        node_get(node)->entries++;
        walk_absorb(node, call);
        for (Py_ssize_t part = 0; part < PyTuple_GET_SIZE(call); part++)
            walk_reach(node, ITEM, PyTuple_GET_ITEM(call, part));
    }
#else
    paths_charge(node, state->callbacks, (size_t)state->ncallbacks * sizeof(void *));
    for (int i = 0; i < state->ncallbacks; i++) {
        if (!state->callbacks[i])
            continue;
        node_get(node)->entries++;
        paths_charge(node, state->callbacks[i], sizeof *state->callbacks[i]);
        walk_reach(node, ITEM, state->callbacks[i]->func);
        walk_reach(node, ITEM, state->callbacks[i]->args);
        walk_reach(node, ITEM, state->callbacks[i]->kwargs);
    }
#endif
}

/* Walk from the callbacks that the interpreter holds. If PyInterpreterState is not laid out as in our headers,
 * this is skipped, and the callbacks are found later as objects held from C. */
static void reach_interpreter(void)
{
    if (!cpython.layout_matches)
        return;
    NodeId root = paths_group(0, "interpreter");
    PyInterpreterState *interpreter = cpython.interpreter;
    reach_if_tracked(root, "os.register_at_fork(before)", interpreter->before_forkers);
    reach_if_tracked(root, "os.register_at_fork(after_in_parent)", interpreter->after_forkers_parent);
    reach_if_tracked(root, "os.register_at_fork(after_in_child)", interpreter->after_forkers_child);
    reach_atexit(root, &interpreter->atexit);
    reach_if_tracked(root, "sys.addaudithook callbacks", interpreter->audit_hooks);
}

void roots_walk(int64_t checkpoint)
{
    glibc_heap_survey();
    type_info_init();
    paths_init();
    walk_init();
    frames_begin(checkpoint);
    unreached_survey();
    EACH_THREAD(thread)
        for (Frame *frame = complete_frame(thread_frame(thread)); frame; frame = complete_frame(frame->previous))
            names_note(frame_code(frame));
    names_learn();

    find_modules();
    reach_modules();
    clone_guarded(reach_interpreter);
    walk_drain();
    threads_reach();
    walk_drain_all();
    control->reached_bytes = (int64_t)paths_total_bytes();
    unreached_walk();
}

/* Accessors that hide the differences between CPython 3.11 to 3.15. The structs that CPython keeps private are
 * in heap/cpython/layouts.h.
 *
 * A build may be loaded by another patch release of its minor version. The layouts of objects and frames are
 * fixed within a minor version. That of PyInterpreterState is not, so probe/interpreter.c checks it first. */
#pragma once

#define Py_BUILD_CORE_MODULE 1
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

#include <internal/pycore_context.h>
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_gc.h>
#include <internal/pycore_interp.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_genobject.h>
#include <internal/pycore_interpframe.h>
#endif

#include <stdbool.h>
#include <stdint.h>

#if PY_VERSION_HEX < 0x030B0000 || PY_VERSION_HEX >= 0x03100000 || defined(Py_GIL_DISABLED)
#error "The core needs CPython 3.11 to 3.15 with the GIL."
#endif

#define PY_312 (PY_VERSION_HEX >= 0x030C0000)
#define PY_313 (PY_VERSION_HEX >= 0x030D0000)
#define PY_314 (PY_VERSION_HEX >= 0x030E0000)
#define PY_315 (PY_VERSION_HEX >= 0x030F0000)

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Turns AddressSanitizer off for a function that deliberately touches memory outside any object of its own. */
#define SEARCHES_MEMORY __attribute__((no_sanitize_address))

typedef _PyInterpreterFrame Frame;

static inline PyThreadState *current_thread(void)
{
#if PY_313
    return PyThreadState_GetUnchecked();
#else
    return _PyThreadState_UncheckedGet();
#endif
}

static inline bool is_finalizing(void)
{
#if PY_313
    return Py_IsFinalizing();
#else
    return _Py_IsFinalizing();
#endif
}

static inline Frame *thread_frame(PyThreadState *thread)
{
#if PY_313
    return thread->current_frame;
#else
    return thread->cframe ? thread->cframe->current_frame : NULL;
#endif
}

#if PY_314
/* Return the object that a stack reference points to, or NULL if it is empty or holds a bare integer. Bit 0
 * marks a borrowed reference, and bit 1 an integer. */
static inline PyObject *referent(_PyStackRef reference)
{
    return reference.bits & 2 ? NULL : (PyObject *)(reference.bits & ~(uintptr_t)1);
}
#endif

/* Return a frame's variable or, from index co_nlocalsplus on, an entry of its value stack. May return NULL. */
static inline PyObject *frame_slot(Frame *frame, int index)
{
#if PY_314
    return referent(frame->localsplus[index]);
#else
    return frame->localsplus[index];
#endif
}

/* Return how many variables and value stack entries a frame has. Valid only while the frame is not running. */
static inline int frame_slots_in_use(Frame *frame)
{
#if PY_314
    return (int)(frame->stackpointer - frame->localsplus);
#else
    return frame->stacktop;
#endif
}

/* Where a suspended frame keeps the object that it awaits, counted from the top of its value stack. */
#define AWAITED_DEPTH (PY_315 ? 2 : 1)

static inline PyCodeObject *frame_code(Frame *frame)
{
#if PY_314
    return (PyCodeObject *)referent(frame->f_executable);
#elif PY_313
    return (PyCodeObject *)frame->f_executable;
#else
    return frame->f_code;
#endif
}

static inline PyObject *frame_function(Frame *frame)
{
#if PY_314
    return referent(frame->f_funcobj);
#elif PY_312
    return frame->f_funcobj;
#else
    return (PyObject *)frame->f_func;
#endif
}

/* Return `frame` or its nearest caller that runs Python code, skipping the interpreter's internal frames. */
static inline Frame *complete_frame(Frame *frame)
{
    for (; frame; frame = frame->previous) {
#if PY_312 && !PY_314
        if (frame->owner == FRAME_OWNED_BY_CSTACK)
            continue;
#endif
        if (!_PyFrame_IsIncomplete(frame))
            return frame;
    }
    return NULL;
}

static inline size_t frame_size(PyCodeObject *code)
{
    return sizeof(Frame) + (size_t)(code->co_nlocalsplus + code->co_stacksize) * sizeof(PyObject *);
}

/* Generators, coroutines and async generators share one layout. */
static inline bool is_generator(PyObject *object)
{
    return PyGen_CheckExact(object) || PyCoro_CheckExact(object) || PyAsyncGen_CheckExact(object);
}

/* The generator's frame, or NULL once it has finished. */
static inline Frame *generator_frame(PyObject *object)
{
    PyGenObject *generator = (PyGenObject *)object;
    return generator->gi_frame_state <= FRAME_EXECUTING ? (Frame *)&generator->gi_iframe : NULL;
}

static inline PyGenObject *frame_generator(Frame *frame)
{
    return (PyGenObject *)((char *)frame - offsetof(PyGenObject, gi_iframe));
}

static inline bool frame_is_running(Frame *frame)
{
    if (frame->owner == FRAME_OWNED_BY_GENERATOR)
        return frame_generator(frame)->gi_frame_state == FRAME_EXECUTING;
    return frame->owner == FRAME_OWNED_BY_THREAD;
}

/* Bytes between the start of an object's block and the object. */
static inline size_t preheader_size(PyTypeObject *type)
{
#if PY_312
    unsigned long managed = Py_TPFLAGS_MANAGED_DICT | Py_TPFLAGS_MANAGED_WEAKREF;
#else
    unsigned long managed = Py_TPFLAGS_MANAGED_DICT;
#endif
    return (type->tp_flags & Py_TPFLAGS_HAVE_GC ? sizeof(PyGC_Head) : 0) +
           (type->tp_flags & managed ? 2 * sizeof(PyObject *) : 0);
}

/* An instance keeps its attributes in a dict, or in bare values whose keys its class holds. */
typedef struct {
    PyObject *dict;
    PyDictValues *values;
} Attributes;

static inline Attributes managed_attributes(PyObject *object)
{
    Attributes found = {((PyObject **)object)[-3], NULL};
#if PY_313
    if (!found.dict && (Py_TYPE(object)->tp_flags & Py_TPFLAGS_INLINE_VALUES)) {
        PyDictValues *values = (PyDictValues *)((char *)object + Py_TYPE(object)->tp_basicsize);
        found.values = values->valid ? values : NULL;
    }
#elif PY_312
    if ((uintptr_t)found.dict & 1)
        found = (Attributes){NULL, (PyDictValues *)((char *)found.dict + 1)};
#else
    found.values = ((PyDictValues **)object)[-4];
#endif
    return found;
}

/* Return the block that `values` was allocated in, or NULL if the values lie inside their object. */
static inline const void *values_block(PyDictValues *values)
{
#if PY_313
    return values->embedded ? NULL : values;
#else
    return (uint8_t *)values - ((uint8_t *)values)[-1];
#endif
}

static inline PyDictUnicodeEntry *shared_key_entries(PyDictKeysObject *keys)
{
    return (PyDictUnicodeEntry *)(keys->dk_indices + ((size_t)1 << keys->dk_log2_index_bytes));
}

static inline size_t int_digits(PyObject *object)
{
#if PY_312
    return ((PyLongObject *)object)->long_value.lv_tag >> _PyLong_NON_SIZE_BITS;
#else
    return (size_t)labs(((PyVarObject *)object)->ob_size);
#endif
}

static inline const void *bytearray_block(PyByteArrayObject *array)
{
#if PY_315
    return array->ob_bytes_object;
#else
    return array->ob_bytes;
#endif
}

static inline bool is_any_dict_type(PyTypeObject *type)
{
#if PY_315
    if (type == &PyFrozenDict_Type)
        return true;
#endif
    return type == &PyDict_Type;
}

/* Whether CPython reuses the blocks of such objects through a free list, without telling the allocator. */
static inline bool has_free_list(PyObject *object)
{
    if (PY_314 && (PyMethod_Check(object) || (PyLong_CheckExact(object) && int_digits(object) <= 1)))
        return true;
    return PyDict_CheckExact(object) || PyList_CheckExact(object) || PyFloat_CheckExact(object) ||
           (PyTuple_CheckExact(object) && Py_SIZE(object) <= 20);
}

/* Return the reference count of memory that may hold an object: 0 if it is on a free list, and -1 if the count
 * is too large to be real. */
static inline Py_ssize_t apparent_references(PyObject *object)
{
#if PY_314
    /* On a free list the first word is a pointer. It sets bits of ob_overflow, which is 0 in a live object. */
    return object->ob_overflow ? 0 : Py_REFCNT(object);
#else
    return (size_t)Py_REFCNT(object) <= UINT32_MAX ? Py_REFCNT(object) : -1;
#endif
}

/* Whether tp_dict and tp_subclasses may be read. From 3.12 on, the interpreter holds them for built-in types. */
static inline bool type_owns_its_tables(PyTypeObject *type)
{
#if PY_312
    return !(type->tp_flags & _Py_TPFLAGS_STATIC_BUILTIN);
#else
    (void)type;
    return true;
#endif
}

static inline PyObject *interpreter_modules(PyInterpreterState *interpreter)
{
#if PY_312
    return interpreter->imports.modules;
#else
    return interpreter->modules;
#endif
}

/* Return the free list of dicts' key tables, linked through their first words. Before 3.14 there is no such
 * list. */
static inline void **free_dict_keys(PyInterpreterState *interpreter)
{
#if PY_314
    return interpreter->object_state.freelists.dictkeys.freelist;
#else
    (void)interpreter;
    return NULL;
#endif
}

#if PY_314 && !PY_315
/* The garbage collector's state in any release of 3.14. Those before 3.14.5 collect incrementally: their state
 * ends before `long_lived_total`, and generations 1 and 2 are the two halves of one old generation. */
typedef struct {
    PyObject *trash;
    int trash_nesting, enabled, debug;
    struct gc_generation generations[NUM_GENERATIONS], permanent_generation;
    struct gc_generation_stats generation_stats[NUM_GENERATIONS];
    int collecting;
    PyObject *garbage, *callbacks;
    Py_ssize_t heap_size, work_to_do;
    int visited_space, phase;
    Py_ssize_t long_lived_total, long_lived_pending;
    PyGC_Head *generation0;
} Collector;

_Static_assert(offsetof(Collector, enabled) == offsetof(struct _gc_runtime_state, enabled) &&
                   offsetof(Collector, heap_size) == offsetof(struct _gc_runtime_state, heap_size),
               "the collector is not laid out as expected");
#else
typedef struct _gc_runtime_state Collector;
#endif

static inline bool may_collect_incrementally(void)
{
    return PY_314 && Py_Version < 0x030E0500;
}

/* Return the next link in a list of the collector's, without the flags that are kept in the pointer's low bits. */
static inline PyGC_Head *next_tracked(const PyGC_Head *link)
{
    return (PyGC_Head *)(link->_gc_next & ~(uintptr_t)3);
}

static inline Py_ssize_t collector_runs(const Collector *collector, int generation)
{
#if PY_315
    const struct gc_stats *stats = collector->generation_stats;
    return generation ? stats->old[generation - 1].items[stats->old[generation - 1].index].collections
                      : stats->young.items[stats->young.index].collections;
#else
    return collector->generation_stats[generation].collections;
#endif
}

/* Return how many objects an incremental collector must visit to complete one pass over the heap. */
static inline Py_ssize_t collector_heap_size(const Collector *collector)
{
#if PY_314
    return collector->heap_size;
#else
    return collector->long_lived_total;
#endif
}

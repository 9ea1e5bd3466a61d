/* Everything that differs between CPython 3.11, 3.12 and 3.13.
 *
 * A build may be loaded by another patch release of its minor version. Object and frame layouts
 * are fixed within a minor version. PyInterpreterState is not, so code that reads it checks the
 * layout first (see roots.c).
 */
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

#include <stdbool.h>
#include <stdint.h>

#if PY_VERSION_HEX < 0x030B0000 || PY_VERSION_HEX >= 0x030E0000 || defined(Py_GIL_DISABLED)
#error "The core needs CPython 3.11 to 3.13 with the GIL."
#endif

#define PY_312 (PY_VERSION_HEX >= 0x030C0000)
#define PY_313 (PY_VERSION_HEX >= 0x030D0000)

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* For functions that search memory which is not theirs, on purpose. */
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

static inline PyCodeObject *frame_code(Frame *frame)
{
#if PY_313
    return (PyCodeObject *)frame->f_executable;
#else
    return frame->f_code;
#endif
}

static inline PyObject *frame_function(Frame *frame)
{
#if PY_312
    return frame->f_funcobj;
#else
    return (PyObject *)frame->f_func;
#endif
}

/* The first frame from `frame` outwards that runs Python code, skipping the interpreter's shims. */
static inline Frame *complete_frame(Frame *frame)
{
    for (; frame; frame = frame->previous) {
#if PY_312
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
    return generator->gi_frame_state < FRAME_COMPLETED ? (Frame *)generator->gi_iframe : NULL;
}

static inline bool frame_is_running(Frame *frame)
{
    if (frame->owner == FRAME_OWNED_BY_GENERATOR)
        return _PyFrame_GetGenerator(frame)->gi_frame_state == FRAME_EXECUTING;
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

/* The block that `values` was allocated in, or NULL when they lie inside their object. */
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

/* Static built-in types keep their dict and subclasses in the interpreter from 3.12 on. */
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

/* Layouts that CPython keeps in its .c files. They are the same in all three versions; shapes.c
 * checks each type's size before it trusts one. */

typedef struct DequeBlock {
    struct DequeBlock *left;
    PyObject *items[64];
    struct DequeBlock *right;
} DequeBlock;

typedef struct {
    PyObject_VAR_HEAD
    DequeBlock *first, *last;
    Py_ssize_t first_index, last_index;
    size_t state;
    Py_ssize_t maxlen, free_count;
    DequeBlock *free_blocks[16];
    PyObject *weakrefs;
} Deque;

typedef struct OrderedDictNode {
    PyObject *key;
    Py_hash_t hash;
    struct OrderedDictNode *next, *previous;
} OrderedDictNode;

typedef struct {
    PyDictObject dict;
    OrderedDictNode *first, *last, **index;
    Py_ssize_t index_size;
    void *resize_sentinel;
    size_t state;
    PyObject *attributes, *weakrefs;
} OrderedDict;

typedef struct LruLink {
    PyObject_HEAD
    struct LruLink *previous, *next;
    Py_hash_t hash;
    PyObject *key, *result;
} LruLink;

typedef struct {
    LruLink root;
    void *wrapper;
    int typed;
    PyObject *cache;
    Py_ssize_t hits;
    PyObject *function;
    Py_ssize_t maxsize, misses;
    PyObject *keyword_mark, *link_type, *info_type, *attributes, *weakrefs;
} LruCache;

typedef struct {
    PyObject_VAR_HEAD
    char *items;
    Py_ssize_t allocated;
    const struct {
        char typecode;
        int item_size;
    } *format;
    PyObject *weakrefs;
    Py_ssize_t exports;
} Array;

typedef struct {
    PyObject_HEAD
    PyObject *buffer;
    Py_ssize_t position, length;
    PyObject *attributes, *weakrefs;
    Py_ssize_t exports;
} BytesIO;

typedef struct {
    PyObject_HEAD
    Py_UCS4 *buffer;
    Py_ssize_t position, length;
    size_t allocated;
    int state;
#if PY_312
    _PyUnicodeWriter writer;
#else
    PyObject *large_parts, *small_parts;
#endif
} StringIO;

/* A bitmap or collision node of the trie behind contextvars: keys and values alternate, and a
 * NULL key stands before a child node. */
typedef struct {
    PyObject_VAR_HEAD
    uint32_t bitmap_or_hash;
    PyObject *slots[1];
} HamtPairs;

typedef struct {
    PyObject_HEAD
    PyObject *children[32];
} HamtArray;

/* The start of numpy.ndarray, which is part of NumPy's ABI. */
typedef struct {
    PyObject_HEAD
    char *data;
    int dimension_count;
    void *dimensions, *strides;
    PyObject *base;
} NumpyArray;

/* The start of both _socket.socket and _io.FileIO. */
typedef struct {
    PyObject_HEAD
    int descriptor;
} Descriptor;

/* Prefetching. A capture spends most of its time on cache misses, one object after another. Prefetching an
 * object's children together lets those waits overlap. A prefetch never faults, whatever the address. */
#pragma once

#include "common/compat.h"

#define PREFETCH_BATCH 16

/* Without the empty asm, GCC decides that a function which only prefetches has no effect, and drops calls to it. */
static inline void prefetch(const void *address)
{
    __builtin_prefetch(address);
    __asm__ volatile("");
}

/* Prefetch an object's header and its first fields, which often lie in the next cache line. */
static inline void prefetch_object(const void *object)
{
    prefetch(object);
    prefetch((const char *)object + 48);
}

/* Call this at each index of a loop over `items`, to prefetch PREFETCH_BATCH items ahead of the loop. */
static inline void prefetch_items(PyObject *const *items, Py_ssize_t index, Py_ssize_t count)
{
    for (Py_ssize_t i = index ? index + PREFETCH_BATCH : 0; i <= index + PREFETCH_BATCH && i < count; i++)
        prefetch_object(items[i]);
}

static inline void prefetch_function(const PyFunctionObject *function)
{
    const PyCodeObject *code = (PyCodeObject *)function->func_code;
    const void *parts[] = {code->co_consts, code->co_names, code->co_localsplusnames, code->co_localspluskinds,
                           code->co_exceptiontable, code->co_linetable, code->co_name, code->co_qualname,
                           function->func_annotations, function->func_defaults, function->func_doc};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        prefetch_object(parts[i]);
}

typedef struct {
    PyObject *dict, *key, *value;
    Py_ssize_t position, ahead;
} Entry;

static inline bool next_entry(Entry *entry)
{
    PyObject *key, *value;
    for (int wanted = entry->position ? 1 : PREFETCH_BATCH; wanted && entry->ahead >= 0; wanted--) {
        if (!PyDict_Next(entry->dict, &entry->ahead, &key, &value)) {
            entry->ahead = -1;
            break;
        }
        prefetch(key);
        prefetch_object(value);
    }
    return PyDict_Next(entry->dict, &entry->position, &entry->key, &entry->value);
}

/* Loop over a dict's `entry.key` and `entry.value`, prefetching the entries ahead. */
#define EACH_ENTRY(entry, of) for (Entry entry = {.dict = (of)}; next_entry(&entry);)

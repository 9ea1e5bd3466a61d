/* A capture spends most of its time waiting for memory, one object after another. Asking for an
 * object's children together lets those waits overlap. A prefetch never faults, whatever the address.
 */
#pragma once

#include "common/compat.h"

#define PREFETCH_BATCH 16

/* Without the asm, GCC takes a function that only prefetches for one with no effect, and drops its calls. */
static inline void prefetch(const void *address)
{
    __builtin_prefetch(address);
    __asm__ volatile("");
}

/* Its header and the fields behind it, which often lie in the next cache line. */
static inline void prefetch_object(const void *object)
{
    prefetch(object);
    prefetch((const char *)object + 48);
}

/* Call it at each index of a loop over `items`. */
static inline void prefetch_items(PyObject *const *items, Py_ssize_t index, Py_ssize_t count)
{
    for (Py_ssize_t ahead = index ? index + PREFETCH_BATCH : 0; ahead <= index + PREFETCH_BATCH && ahead < count; ahead++)
        prefetch_object(items[ahead]);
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

#define EACH_ENTRY(entry, of) for (Entry entry = {.dict = (of)}; next_entry(&entry);)

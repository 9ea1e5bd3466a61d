/* The functions of CPython that stanch calls. One build runs in every supported version, so it uses
 * the stable ABI, and a few functions outside it that are the same in all those versions.
 *
 * Reference counts are changed only by the functions Py_IncRef() and Py_DecRef(). The macros of newer headers
 * assume that None is immortal, and a format with "#" has another meaning in them. */
#pragma once

#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include "common/base.h"

typedef enum { PYMEM_DOMAIN_RAW, PYMEM_DOMAIN_MEM, PYMEM_DOMAIN_OBJ } PyMemAllocatorDomain;

typedef struct {
    void *ctx;
    void *(*malloc)(void *ctx, size_t size);
    void *(*calloc)(void *ctx, size_t count, size_t size);
    void *(*realloc)(void *ctx, void *block, size_t size);
    void (*free)(void *ctx, void *block);
} PyMemAllocatorEx;

typedef struct {
    void *ctx;
    void *(*alloc)(void *ctx, size_t size);
    void (*free)(void *ctx, void *block, size_t size);
} PyObjectArenaAllocator;

PyAPI_FUNC(void) PyMem_GetAllocator(PyMemAllocatorDomain domain, PyMemAllocatorEx *allocator);
PyAPI_FUNC(void) PyMem_SetAllocator(PyMemAllocatorDomain domain, PyMemAllocatorEx *allocator);
PyAPI_FUNC(void) PyObject_GetArenaAllocator(PyObjectArenaAllocator *allocator);
PyAPI_FUNC(void) PyObject_SetArenaAllocator(PyObjectArenaAllocator *allocator);
PyAPI_FUNC(PyThreadState *) PyInterpreterState_ThreadHead(PyInterpreterState *interpreter);

static inline PyObject *new_reference(PyObject *object)
{
    Py_IncRef(object);
    return object;
}

/* Return None from a function of the module, or NULL if an exception is set. */
static inline PyObject *none_unless_error(void)
{
    return PyErr_Occurred() ? NULL : new_reference(Py_None);
}

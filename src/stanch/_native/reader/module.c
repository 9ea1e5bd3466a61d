/* The Python module `_reader`, with which stanch reads another process or a core file. _reader.pyi documents it. */
#include "common/python_api.h"

#include "reader/outside.h"

#include <pthread.h>
#include <signal.h>

static PyObject *needs(UNUSED PyObject *module, UNUSED PyObject *unused)
{
#define X(field, name) name " "
    return Py_BuildValue("sn", EACH_SYMBOL(X), (Py_ssize_t)sizeof(FrameHistory));
#undef X
}

/* Like a capture in the program, the copy runs no fork handlers, and has no exit signal. */
static long start_reader(OutsideRequest *request)
{
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    request->parent = getpid();
    long pid = syscall(SYS_clone, 0, 0, 0, 0, 0);
    if (pid == 0)
        outside_main(request);
    int saved_errno = errno;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    errno = saved_errno;
    return pid;
}

static PyObject *start(UNUSED PyObject *module, PyObject *arguments)
{
    OutsideRequest request = {.capture.start = {.torch_allocated_bytes = -1, .torch_reserved_bytes = -1}};
    CaptureRequest *capture = &request.capture;
    Py_buffer page, history, symbols, segments;
    if (!PyArg_ParseTuple(arguments, "w*w*y*y*iiLKKyy", &page, &history, &symbols, &segments,
                          &request.source.memory_descriptor, &request.source.pagemap_descriptor,
                          &capture->start.units, &capture->start.busy_ns, &capture->start.resident_bytes,
                          &capture->partial_path, &capture->final_path))
        return NULL;
    long pid = -1;
    errno = EINVAL;
    if (page.len == sizeof(Control) && history.len == sizeof(FrameHistory) && symbols.len == sizeof(Symbols)) {
        request.control = page.buf;
        capture->frame_history = history.buf;
        memcpy(&request.symbols, symbols.buf, sizeof(Symbols));
        request.source.segments = segments.buf;
        request.source.segment_count = (size_t)segments.len / sizeof(Segment);
        pid = start_reader(&request);
    }
    PyObject *result = pid < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(pid);
    Py_buffer *buffers[] = {&page, &history, &symbols, &segments};
    for (size_t i = 0; i < LENGTH(buffers); i++)
        PyBuffer_Release(buffers[i]);
    return result;
}

static PyMethodDef functions[] = {
    {"needs", needs, METH_NOARGS, NULL},
    {"start", start, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_reader", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__reader(void)
{
    return PyModule_Create(&definition);
}

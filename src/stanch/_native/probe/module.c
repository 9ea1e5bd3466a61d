/* The functions of the Python module `_core`. _core.pyi documents each function. */
#include "common/python_api.h"

#include "common/user_files.h"
#include "peaks/in_flight.h"
#include "peaks/recorder.h"
#include "probe/builtin_hooks.h"
#include "probe/capture.h"
#include "probe/control.h"
#include "probe/interpreter.h"
#include "probe/seccomp.h"
#include "probe/shared_pages.h"
#include "probe/ticker.h"
#include "sampling/malloc_sampler.h"
#include "sampling/python_sampler.h"
#include "sampling/resources.h"

#include <pthread.h>

/* In a forked child the allocator hooks stay installed, but take no samples until it connects to a launcher. */
static void leave_forked_child_alone(void)
{
    control = NULL;
    live_samples_after_fork();
    in_flight_forget();
    ticker_forget();
    python_sampler_stop();
    malloc_sampler_after_fork();
    shared_pages_after_fork();
}

static PyObject *prepare(UNUSED PyObject *module, PyObject *arguments)
{
    static bool is_prepared;
    PyObject *own, *libraries, *read_torch_counters;
    if (!PyArg_ParseTuple(arguments, "SSO", &own, &libraries, &read_torch_counters))
        return NULL;
    if (is_prepared)
        return new_reference(Py_None);
    if (!user_files_configure(PyBytes_AsString(own), (size_t)PyBytes_Size(own), PyBytes_AsString(libraries),
                              (size_t)PyBytes_Size(libraries)))
        return PyErr_Format(PyExc_ValueError, "the library paths are too long");
    if (!interpreter_init() || !in_flight_init())
        return NULL;
    if (!stacks_init() || !capture_init(read_torch_counters) ||
        pthread_atfork(resources_spawning, ticker_forked, leave_forked_child_alone))
        return PyErr_NoMemory();
    malloc_sampler_init();
    is_prepared = true;
    return new_reference(Py_None);
}

/* Stop working for the previous launcher, if there was one. */
static void disconnect(void)
{
    Py_BEGIN_ALLOW_THREADS
    ticker_stop();
    capture_reap(true);
    Py_END_ALLOW_THREADS
    control = NULL;
    capture_reset();
}

static PyObject *connected(bool has_worked)
{
    if (!has_worked)
        return PyErr_SetFromErrno(PyExc_OSError);
    recorder_connect();
    return new_reference(Py_None);
}

static PyObject *map_control(UNUSED PyObject *module, PyObject *arguments)
{
    int descriptor;
    if (!PyArg_ParseTuple(arguments, "i", &descriptor))
        return NULL;
    disconnect();
    seccomp_remember();
    return connected(control_map(descriptor));
}

static PyObject *announce(UNUSED PyObject *module, PyObject *arguments)
{
    const char *address, *message;
    if (!PyArg_ParseTuple(arguments, "sy", &address, &message))
        return NULL;
    disconnect();
    seccomp_remember();
    return connected(control_announce(address, message));
}

static PyObject *new_page(UNUSED PyObject *module, UNUSED PyObject *unused)
{
    int descriptor = control_new_page("stanch");
    return descriptor < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(descriptor);
}

static PyObject *switch_off(UNUSED PyObject *module, UNUSED PyObject *unused)
{
    if (control)
        control->probe_off = 1;
    return new_reference(Py_None);
}

static PyObject *is_watched(UNUSED PyObject *module, UNUSED PyObject *unused)
{
    return PyBool_FromLong(control && !control->probe_off);
}

static PyObject *has_new_filter(UNUSED PyObject *module, UNUSED PyObject *unused)
{
    return PyBool_FromLong(seccomp_has_new_filter());
}

static PyObject *sample(UNUSED PyObject *module, PyObject *argument)
{
    double per_second = PyFloat_AsDouble(argument);
    if (PyErr_Occurred())
        return NULL;
    if (per_second > 0 && control && !control->probe_off) {
        python_sampler_start(per_second);
        malloc_sampler_start(per_second);
    } else {
        recorder_exit();
        python_sampler_stop();
        malloc_sampler_stop();
    }
    return new_reference(Py_None);
}

static PyObject *start_ticker(UNUSED PyObject *module, UNUSED PyObject *unused)
{
    if (!control || !ticker_start())
        return PyErr_Format(PyExc_RuntimeError, "could not start the probe's thread");
    return new_reference(Py_None);
}

static PyObject *start_ticker_soon(UNUSED PyObject *module, UNUSED PyObject *unused)
{
    if (control)
        ticker_start_soon();
    return new_reference(Py_None);
}

static PyObject *stop_ticker(UNUSED PyObject *module, UNUSED PyObject *unused)
{
    Py_BEGIN_ALLOW_THREADS
    ticker_stop();
    Py_END_ALLOW_THREADS
    return new_reference(Py_None);
}

static PyObject *suspend_ticker(UNUSED PyObject *module, UNUSED PyObject *unused)
{
    if (control) {
        Py_BEGIN_ALLOW_THREADS
        ticker_suspend();
        Py_END_ALLOW_THREADS
        python_sampler_hurry();
        /* If the program forks constantly, the ticker never gets to restart, so start a due capture here. */
        capture_begin();
    }
    return none_unless_error();
}

static PyObject *resume_ticker(UNUSED PyObject *module, UNUSED PyObject *unused)
{
    if (control)
        ticker_fork_returned();
    return new_reference(Py_None);
}

static PyObject *enter_unit(UNUSED PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    size_t kind = count == 2 ? PyLong_AsSize_t(arguments[0]) : UNIT_KINDS;
    if (PyErr_Occurred())
        return NULL;
    return control && kind < UNIT_KINDS ? in_flight_enter((int)kind, arguments[1]) : new_reference(Py_None);
}

static PyObject *end_unit(UNUSED PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    size_t kind = count ? PyLong_AsSize_t(arguments[0]) : UNIT_MARKED;
    if (control && kind < UNIT_KINDS && (kind == UNIT_MARKED || !control->units_by_kind[UNIT_MARKED])) {
        control->units_by_kind[kind]++;
        control->units++;
        ticker_resume();
        capture_begin();
    }
    return none_unless_error();
}

static PyObject *note_import(UNUSED PyObject *module, UNUSED PyObject *unused)
{
    static Py_ssize_t modules;
    Py_ssize_t now = PyDict_Size((PyObject *)this_python.interpreter.modules);
    if (control && modules != now)
        control->imports++;
    modules = now;
    return new_reference(Py_None);
}

static PyObject *mark_ready(UNUSED PyObject *module, UNUSED PyObject *unused)
{
    if (control)
        control->ready = 1;
    return new_reference(Py_None);
}

static PyObject *set_busy(UNUSED PyObject *module, PyObject *argument)
{
    long long requests = PyLong_AsLongLong(argument);
    if (PyErr_Occurred())
        return NULL;
    if (control)
        control->busy = requests;
    return new_reference(Py_None);
}

static PyObject *is_draining(UNUSED PyObject *module, UNUSED PyObject *unused)
{
    return PyBool_FromLong(control && control->draining);
}

static PyObject *environment(UNUSED PyObject *module, UNUSED PyObject *unused)
{
    PyObject *entries = PyList_New(0);
    for (char **entry = environ; entries && entry && *entry; entry++) {
        PyObject *text = PyBytes_FromString(*entry);
        if (!text || PyList_Append(entries, text) < 0) {
            Py_DecRef(entries);
            entries = NULL;
        }
        Py_DecRef(text);
    }
    return entries;
}

/* The array and `entries` are never freed, since this process is about to exec. */
static PyObject *set_environment(UNUSED PyObject *module, PyObject *entries)
{
    Py_ssize_t count = PyList_Size(entries);
    char **array = count < 0 ? NULL : PyMem_Calloc((size_t)count + 1, sizeof *array);
    if (!array)
        return count < 0 ? NULL : PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++)
        if (!(array[i] = PyBytes_AsString(PyList_GetItem(entries, i)))) {
            PyMem_Free(array);
            return NULL;
        }
    Py_IncRef(entries);
    environ = array;
    return new_reference(Py_None);
}

static PyObject *next_call(UNUSED PyObject *module, PyObject *argument)
{
    long long done = PyLong_AsLongLong(argument);
    if (PyErr_Occurred())
        return NULL;
    if (!control)
        _exit(0); /* this is a child that the target forked, and it has returned into the check's loop */
    control->units = done;
    while (!control->probe_off && done >= control->call_goal) {
        capture_begin();
        if (PyErr_Occurred())
            return NULL;
        uint64_t since = now_ns();
        Py_BEGIN_ALLOW_THREADS
        capture_reap(true);
        sleep_briefly(500000);
        Py_END_ALLOW_THREADS
        control->idle_ns += (int64_t)(now_ns() - since);
    }
    recorder_begin_call(done + 1);
    return PyBool_FromLong(!control->probe_off);
}

static PyObject *set_message(UNUSED PyObject *module, PyObject *argument)
{
    const char *message = PyBytes_AsString(argument);
    if (!message)
        return NULL;
    /* The launcher may be reading. Unlike snprintf(), this never disturbs the fields that stay the same. */
    if (control)
        strncpy(control->message, message, sizeof control->message - 1);
    return new_reference(Py_None);
}

static PyMethodDef functions[] = {
    {"prepare", prepare, METH_VARARGS, NULL},
    {"map_control", map_control, METH_VARARGS, NULL},
    {"announce", announce, METH_VARARGS, NULL},
    {"new_page", new_page, METH_NOARGS, NULL},
    {"switch_off", switch_off, METH_NOARGS, NULL},
    {"is_watched", is_watched, METH_NOARGS, NULL},
    {"has_new_filter", has_new_filter, METH_NOARGS, NULL},
    {"sample", sample, METH_O, NULL},
    {"start_ticker", start_ticker, METH_NOARGS, NULL},
    {"start_ticker_soon", start_ticker_soon, METH_NOARGS, NULL},
    {"stop_ticker", stop_ticker, METH_NOARGS, NULL},
    {"suspend_ticker", suspend_ticker, METH_NOARGS, NULL},
    {"resume_ticker", resume_ticker, METH_NOARGS, NULL},
    {"enter_unit", (PyCFunction)(void (*)(void))enter_unit, METH_FASTCALL, NULL},
    {"end_unit", (PyCFunction)(void (*)(void))end_unit, METH_FASTCALL, NULL},
    {"note_import", note_import, METH_NOARGS, NULL},
    {"mark_ready", mark_ready, METH_NOARGS, NULL},
    {"set_busy", set_busy, METH_O, NULL},
    {"is_draining", is_draining, METH_NOARGS, NULL},
    {"environment", environment, METH_NOARGS, NULL},
    {"set_environment", set_environment, METH_O, NULL},
    {"intercept", builtins_intercept, METH_VARARGS, NULL},
    {"next_call", next_call, METH_O, NULL},
    {"set_message", set_message, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_core", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__core(void)
{
    return PyModule_Create(&definition);
}

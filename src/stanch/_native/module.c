/* The Python face of the core. _core.pyi documents each function. */
#include "compat.h"

#include "capture.h"
#include "control.h"
#include "foreign.h"
#include "resources.h"
#include "sampler.h"
#include "text.h"
#include "ticker.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

/* The host's own children are not watched. They keep the hooks, switched off. Holding our lock across
 * the fork instead would deadlock with libc's own, which other threads hold while they allocate. */
static void leave_forked_child_alone(void)
{
    control = NULL;
    samples_abandon();
    ticker_forget();
    sampler_stop();
    foreign_stop();
}

static PyObject *attach(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int descriptor;
    PyObject *read_torch_counters;
    const char *folder, *own, *libraries;
    Py_ssize_t own_size, libraries_size;
    if (!PyArg_ParseTuple(arguments, "iyy#y#O", &descriptor, &folder, &own, &own_size, &libraries,
                          &libraries_size, &read_torch_counters))
        return NULL;
    if (control)
        return PyErr_Format(PyExc_RuntimeError, "the probe is attached already");
    if (!text_set_prefixes(own, (size_t)own_size, libraries, (size_t)libraries_size))
        return PyErr_Format(PyExc_ValueError, "the library paths are too long");
    if (!capture_init(folder))
        return NULL;
    void *page = mmap(NULL, sizeof(Control), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (page == MAP_FAILED)
        return PyErr_SetFromErrno(PyExc_OSError);
    if (!stacks_init() || pthread_atfork(resources_spawning, ticker_forked, leave_forked_child_alone))
        return PyErr_NoMemory();
    foreign_init();
    host.read_torch_counters = Py_NewRef(read_torch_counters);
    control = page;
    control->attached = 1;
    Py_RETURN_NONE;
}

static PyObject *die_with_parent(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Py_RETURN_NONE;
}

static PyObject *sample(PyObject *Py_UNUSED(module), PyObject *argument)
{
    double per_second = PyFloat_AsDouble(argument);
    if (PyErr_Occurred())
        return NULL;
    if (per_second > 0 && control) {
        sampler_start(per_second);
        foreign_start(per_second);
    } else {
        sampler_stop();
        foreign_stop();
    }
    Py_RETURN_NONE;
}

static PyObject *start_ticker(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    if (!control || !ticker_start())
        return PyErr_Format(PyExc_RuntimeError, "could not start the probe's thread");
    Py_RETURN_NONE;
}

static PyObject *stop_ticker(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    Py_BEGIN_ALLOW_THREADS
    ticker_stop();
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *suspend_ticker(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    if (control) {
        Py_BEGIN_ALLOW_THREADS
        ticker_suspend();
        Py_END_ALLOW_THREADS
        sampler_hurry();
        /* A program that forks all the time never leaves the thread room to start again. */
        capture_begin();
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *end_unit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    if (control) {
        control->units++;
        capture_begin();
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *next_call(PyObject *Py_UNUSED(module), PyObject *argument)
{
    long long done = PyLong_AsLongLong(argument);
    if (PyErr_Occurred())
        return NULL;
    if (!control)
        _exit(0); /* a process that the target forked has returned into our loop */
    control->units = done;
    if (done < control->goal)
        Py_RETURN_TRUE;
    while (control->goal == done) {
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
    return PyBool_FromLong(control->goal > done);
}

static PyObject *tell(PyObject *Py_UNUSED(module), PyObject *argument)
{
    const char *message = PyBytes_AsString(argument);
    if (!message)
        return NULL;
    if (control)
        snprintf(control->message, sizeof control->message, "%s", message);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"attach", attach, METH_VARARGS, NULL},
    {"die_with_parent", die_with_parent, METH_NOARGS, NULL},
    {"sample", sample, METH_O, NULL},
    {"start_ticker", start_ticker, METH_NOARGS, NULL},
    {"stop_ticker", stop_ticker, METH_NOARGS, NULL},
    {"suspend_ticker", suspend_ticker, METH_NOARGS, NULL},
    {"end_unit", end_unit, METH_NOARGS, NULL},
    {"next_call", next_call, METH_O, NULL},
    {"tell", tell, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_core", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__core(void)
{
    return PyModule_Create(&definition);
}

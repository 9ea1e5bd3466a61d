#include "peaks/in_flight.h"

#include "probe/control.h"
#include "probe/interpreter.h"
#include "target/frames.h"
#include "target/strings.h"

#define UNIT_LIMIT 1024
#define UNITS_LISTED 256
#define THREADS_LISTED 8
#define THREADS_SEARCHED 4096
#define FRAME_LIMIT 256
#define CPU_CLOCK_OF_THREAD 6 /* the low bits of such a clock's id */

typedef struct {
    uint64_t began_ns; /* 0 in a free entry */
    Address thread;
    Address root;        /* the frame of the unit's outermost coroutine, or else the thread's outermost frame */
    PyObject *coroutine; /* a weak reference to that coroutine, or NULL */
    PyObject *hint;
    uint32_t outer_frames; /* how many frames lie outside the unit, counted from `root` */
    uint32_t handler;      /* a location, or 0 until it is known */
    uint32_t next_free;
    int kind;
} Unit;

/* A ticket owns the references that its unit borrows. The collector can see through it, so the handler of a task
 * that is abandoned does not keep that task alive. */
typedef struct {
    PyObject_HEAD
    PyObject *coroutine, *hint;
    uint32_t index; /* UNIT_LIMIT if the table was full */
    uint32_t forks;
    int kind;
} Ticket;

static Unit units[UNIT_LIMIT];
static uint32_t used, first_free; /* `first_free` is an index plus one */
static uint32_t forks;
static int64_t count_by_kind[UNIT_KINDS];
static PyTypeObject *ticket_type;
static const Target *const target = &this_python;

static Address caller_of(Address frame)
{
    return complete_frame(target, WORD(target, frame, frame.previous));
}

static Address innermost_frame(Address thread)
{
    return complete_frame(target, thread_frame(target, thread));
}

static bool is_probes(Address frame)
{
    char file[TEXT_LIMIT];
    str_encode(target, WORD(target, frame_code(target, frame), code.file), file);
    return strstr(file, "/stanch/_probe/");
}

static bool is_coroutines(Address frame)
{
    return BYTE(target, frame, frame.owner) == OWNED_BY_GENERATOR &&
           IS_EXACTLY(target, frame_generator(target, frame), coroutine);
}

/* Note where on the current stack the unit begins, which is the first frame that is not the probe's. */
static void locate(Unit *unit)
{
    Address frame = innermost_frame(unit->thread), coroutine = 0;
    while (frame && is_probes(frame))
        frame = caller_of(frame);
    for (uint32_t outer = 0; frame; frame = caller_of(frame), outer++) {
        bool is_new_root = is_coroutines(frame);
        if (is_new_root)
            coroutine = frame_generator(target, frame);
        if (is_new_root || !coroutine) {
            unit->root = frame;
            unit->outer_frames = outer;
        }
    }
    if (coroutine && !(unit->coroutine = PyWeakref_NewRef((PyObject *)coroutine, NULL))) {
        PyErr_Clear();
        unit->root = 0;
    }
}

static int visit_ticket(Ticket *ticket, visitproc visit, void *arg)
{
    Py_VISIT(ticket->hint);
    return 0;
}

static void free_ticket(Ticket *ticket)
{
    PyObject_GC_UnTrack(ticket);
    if (ticket->forks == forks) {
        count_by_kind[ticket->kind]--;
        if (ticket->index < UNIT_LIMIT) {
            units[ticket->index] = (Unit){.next_free = first_free};
            first_free = ticket->index + 1;
        }
    }
    Py_DecRef(ticket->coroutine);
    Py_DecRef(ticket->hint);
    PyObject_GC_Del(ticket);
    Py_DecRef((PyObject *)ticket_type);
}

bool in_flight_init(void)
{
    PyType_Slot slots[] = {{Py_tp_traverse, visit_ticket}, {Py_tp_dealloc, free_ticket}, {0, NULL}};
    PyType_Spec spec = {"_stanch.Ticket", sizeof(Ticket), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    return (ticket_type = (PyTypeObject *)PyType_FromSpec(&spec));
}

PyObject *in_flight_enter(int kind, PyObject *handler)
{
    if (PyInterpreterState_Get() != (PyInterpreterState *)target->interpreter.address)
        return new_reference(Py_None);
    /* Making the ticket and locating the unit may each start a collection, in which other units begin or end. */
    Ticket *ticket = (Ticket *)PyType_GenericAlloc(ticket_type, 0);
    if (!ticket) {
        PyErr_Clear();
        return new_reference(Py_None);
    }
    Unit unit = {.began_ns = now_ns(), .thread = (Address)current_thread(), .hint = handler, .kind = kind};
    locate(&unit);
    ticket->hint = new_reference(handler);
    ticket->coroutine = unit.coroutine;
    ticket->forks = forks;
    ticket->kind = kind;
    count_by_kind[kind]++;
    uint32_t index = ticket->index = first_free ? first_free - 1 : used;
    if (index < UNIT_LIMIT) {
        first_free = units[index].next_free;
        units[index] = unit;
        used = MAX(used, index + 1);
    }
    return (PyObject *)ticket;
}

void in_flight_forget(void)
{
    memset(units, 0, used * sizeof *units);
    memset(count_by_kind, 0, sizeof count_by_kind);
    used = first_free = 0;
    forks++;
}

/* As in the count of ended units, those that the program marks itself displace all others. */
static bool counts(const Unit *unit)
{
    return unit->began_ns && (unit->kind == UNIT_MARKED || !count_by_kind[UNIT_MARKED]);
}

int64_t in_flight_count(void)
{
    int64_t all = 0;
    for (int kind = 0; kind < UNIT_KINDS; kind++)
        all += count_by_kind[kind];
    return count_by_kind[UNIT_MARKED] ? count_by_kind[UNIT_MARKED] : all;
}

uint64_t in_flight_since_ns(void)
{
    uint64_t oldest = UINT64_MAX;
    for (const Unit *unit = units; unit < units + used; unit++)
        if (counts(unit))
            oldest = MIN(oldest, unit->began_ns);
    return oldest;
}

/* Other threads' frames hold still only while this thread has the GIL of their interpreter. */
static bool has_gil(void)
{
    PyThreadState *running = current_thread();
    return running && running == PyGILState_GetThisThreadState() && !is_finalizing() &&
           WORD(target, (Address)running, thread.interpreter) == target->interpreter.address;
}

static Address first_thread(void)
{
    return (Address)PyInterpreterState_ThreadHead((PyInterpreterState *)target->interpreter.address);
}

/* A thread that ends by pthread_exit() or is cancelled leaves its state behind, with pointers into a stack that is
 * gone. The kernel's id of a thread follows its pthread's id in that state, and names a clock while it lives. */
static bool has_stack(Address thread)
{
    uint32_t kernel_id = (uint32_t)word_at(target, thread + target->layout.thread.id, 1);
    return clock_gettime((clockid_t)(~kernel_id << 3 | CPU_CLOCK_OF_THREAD), &(struct timespec){0}) == 0;
}

static bool is_alive(Address thread)
{
    Address each = first_thread();
    for (int left = THREADS_SEARCHED; each && each != thread && left; left--)
        each = WORD(target, each, thread.next);
    return each == thread && has_stack(thread);
}

static uint32_t first_line_of(Address code)
{
    StackId stack = stacks_from_instruction(target, code, -1);
    uint32_t location = stack ? locations_of(stack)[0] : 0;
    stacks_release(stack);
    return location;
}

/* List the unit's frames from its root inwards. Returns 0 if they cannot be seen, as in a parked greenlet. */
static size_t list_frames(const Unit *unit, Address frames[FRAME_LIMIT])
{
    size_t count = 0;
    if (unit->coroutine) {
        Address inner = WORD(target, (Address)unit->coroutine, weakref.referent), frame;
        if (!is_generator(target, inner) || !generator_frame(target, inner))
            return 0;
        if (!frame_is_running(target, unit->root)) {
            for (; inner && count < FRAME_LIMIT; inner = frame_awaited(target, frame))
                frames[count++] = frame = generator_frame(target, inner);
            return count;
        }
    }
    Address innermost = is_alive(unit->thread) ? innermost_frame(unit->thread) : 0, frame = innermost;
    for (; frame && frame != unit->root; frame = caller_of(frame))
        count++;
    if (!frame)
        return 0;
    frame = innermost;
    for (size_t depth = ++count; depth--; frame = caller_of(frame))
        if (depth < FRAME_LIMIT)
            frames[depth] = frame;
    return MIN(count, FRAME_LIMIT);
}

static uint32_t find_handler(const Unit *unit)
{
    Address hint = (Address)unit->hint;
    if (IS_EXACTLY(target, hint, dict))
        hint = dict_lookup(target, hint, "endpoint");
    if (IS_EXACTLY(target, hint, method))
        hint = WORD(target, hint, method.function);
    uint32_t named = IS_EXACTLY(target, hint, function) ? first_line_of(WORD(target, hint, function.code)) : 0;
    if (stacks_location(named)->is_user)
        return named;
    static Address frames[FRAME_LIMIT];
    for (size_t i = unit->outer_frames, count = list_frames(unit, frames); i < count; i++) {
        uint32_t location = first_line_of(frame_code(target, frames[i]));
        if (stacks_location(location)->is_user)
            return location;
    }
    return named;
}

void in_flight_add_rows(Rows *rows)
{
    bool can_look = has_gil();
    size_t listed = 0;
    for (Unit *unit = units; unit < units + used && listed < UNITS_LISTED; unit++) {
        if (!counts(unit))
            continue;
        if (!unit->handler && can_look)
            unit->handler = find_handler(unit);
        uint32_t handler = unit->handler; /* without the GIL, the unit may end at any moment */
        rows_add(rows, "unit", NUMBERS(unit->kind, (int64_t)unit->began_ns), &handler, handler != 0);
        listed++;
    }
}

void in_flight_add_threads(Rows *rows)
{
    Address thread = has_gil() ? first_thread() : 0;
    for (int left = THREADS_SEARCHED, listed = 0; thread && left && listed < THREADS_LISTED; left--) {
        StackId stack = has_stack(thread) ? stacks_from_thread(target, thread_frame(target, thread), 0) : 0;
        bool is_users = false;
        for (uint32_t i = 0; i < stacks_get(stack)->depth; i++)
            is_users |= stacks_location(locations_of(stack)[i])->is_user;
        if (is_users)
            rows_add(rows, "thread", NULL, 0, PLACES(stack));
        listed += is_users;
        stacks_release(stack);
        thread = WORD(target, thread, thread.next);
    }
}

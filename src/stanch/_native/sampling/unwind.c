#include "sampling/unwind.h"

#include "common/hash.h"
#include "common/pages.h"
#include "sampling/eh_frame.h"
#include "sampling/libraries.h"

#include <dlfcn.h>
#include <link.h>

#if defined(__x86_64__) && defined(__GLIBC__)
#define CAN_UNWIND true
#else
#define CAN_UNWIND false
#endif

#define CALL_SITE_SLOTS 2048
#define LIBRARY_LIMIT 512
#define OWN_FRAMES_READ 12
#define FRAMES_READ 32
#define LARGEST_FRAME_BYTES (256u << 10)
#define ENTRY_BYTES_COMPARED 64
#define PAGE_BYTES 4096

/* A library may allocate through the interpreter, as with PyMem_RawMalloc(). If there are more of the interpreter's
 * frames than this, the memory is the interpreter's own. */
#define INTERPRETER_FRAMES_SKIPPED 2

/* glibc's struct dl_find_object on x86-64. The headers that wheels are built with are too old to have it. */
typedef struct {
    uint64_t flags;
    Address start, end;
    const struct link_map *map;
    Address eh_frame_header;
    uint64_t reserved[7];
} LoadedObject;

typedef struct {
    Address pc, rsp, rbp; /* `pc` is a return address, and `rbp` is 0 if it is not known */
    Address page;         /* the number of the last page of the stack that was read */
} Registers;

/* The library that the walk has reached. It has a frame on this thread's stack, so it stays loaded. */
typedef struct {
    UnwindTables tables;
    const struct link_map *map;
    uint64_t identity; /* tells it from a library that was loaded at the same address before */
} Loaded;

typedef struct {
    uint64_t identity;
    Library library;
} KnownLibrary;

/* What is known about one return address. A library may be rebuilt and loaded again with the same name and
 * extent, so `code` and the start of the FDE must match as well as `identity`. That is not checked for libc,
 * the C++ runtime and stanch, which stay loaded. */
typedef struct {
    Address pc, entry;
    uint64_t identity, code, entry_hash;
    FrameRule rule;
    Library library;
    uint32_t location; /* 0 until the frame is first recorded */
    uint8_t entry_bytes;
    bool runs_bytecode;
} CallSite;

static struct {
    CallSite sites[CALL_SITE_SLOTS];
    KnownLibrary libraries[LIBRARY_LIMIT];
} *cache;

static size_t library_count;
static int (*find_object)(Address address, LoadedObject *found);
static Address bytecode_loop;

/* These libraries are never unloaded, so they are looked up only once. */
enum { INTERPRETER, CORE, SHIM, PERMANENT_COUNT };
static Loaded permanent[PERMANENT_COUNT];

static bool contains(const Loaded *loaded, Address address)
{
    return address >= loaded->tables.start && address < loaded->tables.end;
}

static bool find_loaded(Address address, Loaded *loaded)
{
    for (size_t i = 0; i < PERMANENT_COUNT; i++)
        if (contains(&permanent[i], address)) {
            *loaded = permanent[i];
            return true;
        }
    LoadedObject found;
    if (find_object(address, &found) != 0 || !found.map || !found.map->l_name)
        return false;
    uint64_t name = hash_bytes(found.map->l_name, strlen(found.map->l_name));
    uint64_t identity = mix(mix(mix(name, found.start), found.end), found.eh_frame_header);
    *loaded = (Loaded){{found.start, found.end, found.eh_frame_header}, found.map, identity};
    return true;
}

void unwind_init(void)
{
    if (!CAN_UNWIND || cache)
        return;
    find_object = (int (*)(Address, LoadedObject *))dlsym(RTLD_DEFAULT, "_dl_find_object");
    bytecode_loop = (Address)dlsym(RTLD_DEFAULT, "_PyEval_EvalFrameDefault");
    Address shim = (Address)dlsym(RTLD_DEFAULT, "stanch_shim");
    dlerror();
    if (find_object && find_loaded(bytecode_loop, &permanent[INTERPRETER]) &&
        find_loaded((Address)unwind_init, &permanent[CORE]) && find_loaded(shim, &permanent[SHIM]))
        cache = pages_new(sizeof *cache);
}

/* Return what sampling/libraries.h says of the library that has `pc`. Asking may be slow, so answers are kept. */
static Library library_of(const Loaded *loaded, Address pc)
{
    for (size_t i = 0; i < MIN(library_count, LIBRARY_LIMIT); i++)
        if (cache->libraries[i].identity == loaded->identity)
            return cache->libraries[i].library;
    Library library = libraries_identify((const void *)pc, loaded->map->l_name);
    cache->libraries[library_count++ % LIBRARY_LIMIT] = (KnownLibrary){loaded->identity, library};
    return library;
}

SEARCHES_MEMORY static uint64_t word_before(Address address)
{
    typedef uint64_t __attribute__((aligned(1), may_alias)) AnyWord;
    return ((const AnyWord *)address)[-1];
}

/* Whether these eight bytes can end in a call instruction. The return address of a signal handler or of a
 * coroutine's first function follows none, and the rule that is found for it would be another function's. */
static bool ends_in_call(uint64_t code)
{
    /* An indirect call is 0xff, then a byte with 2 in its middle three bits, then up to five bytes of operand. */
    for (int size = 2; size <= 7; size++)
        if ((code >> 8 * (WORD_BYTES - size) & 0x38ff) == 0x10ff)
            return true;
    return (code >> 8 * (WORD_BYTES - 5) & 0xff) == 0xe8;
}

static __attribute__((noinline)) bool describe_site(Address pc, const Loaded *loaded, CallSite *site)
{
    FrameDescription frame;
    if (!eh_frame_describe(&loaded->tables, pc - 1, &frame))
        return false;
    /* The bytes before a function are readable only if they share its page. */
    if (pc - WORD_BYTES < (frame.function & ~(Address)(PAGE_BYTES - 1)) || !ends_in_call(word_before(pc)))
        return false;
    size_t compared = MIN(frame.entry_bytes, ENTRY_BYTES_COMPARED);
    *site = (CallSite){
        .pc = pc,
        .entry = frame.entry,
        .identity = loaded->identity,
        .code = word_before(pc),
        .entry_hash = hash_bytes((const void *)frame.entry, compared),
        .rule = frame.rule,
        .library = library_of(loaded, pc),
        .entry_bytes = (uint8_t)compared,
        .runs_bytecode = frame.function == bytecode_loop,
    };
    return true;
}

/* Return the call site that returns to `pc`, or NULL if there is none, as in code that a JIT compiler made.
 * Sets `loaded` to its library. The result is valid until the next call. */
static CallSite *find_site(Address pc, Loaded *loaded)
{
    if (!contains(loaded, pc) && !find_loaded(pc, loaded))
        return NULL;
    CallSite *site = &cache->sites[mix(0, pc) % CALL_SITE_SLOTS];
    bool is_known = site->pc == pc && site->identity == loaded->identity &&
                    (site->library.is_runtime || (site->code == word_before(pc) &&
                     site->entry_hash == hash_bytes((const void *)site->entry, site->entry_bytes)));
    return is_known || describe_site(pc, loaded, site) ? site : NULL;
}

/* Return the word of the stack below `address`, or 0 if it cannot be read. A function that switches stacks in
 * inline assembly has a rule that leads past the end of the new stack. */
static Address stack_word_before(Registers *at, Address address)
{
    Address word = address - WORD_BYTES;
    if (word / PAGE_BYTES != at->page && !pages_can_read(word))
        return 0;
    at->page = word / PAGE_BYTES;
    return word_before(address);
}

/* Move to the caller's frame. Only words between the frame's stack pointer and its CFA are read. */
static bool step_out(Registers *at, FrameRule rule)
{
    Address cfa = (rule.base == FROM_RBP ? at->rbp : at->rsp) + (Address)rule.cfa_offset;
    if (rule.base == NO_BASE || cfa <= at->rsp || cfa - at->rsp > LARGEST_FRAME_BYTES || cfa % WORD_BYTES)
        return false;
    if (rule.rbp_offset != RBP_UNCHANGED) {
        Address slot = cfa + (Address)rule.rbp_offset;
        at->rbp = rule.rbp_offset != RBP_LOST && slot >= at->rsp ? stack_word_before(at, slot + WORD_BYTES) : 0;
    }
    at->pc = stack_word_before(at, cfa);
    at->rsp = cfa;
    return at->pc;
}

/* Return the registers as the calling function will find them after this call. Asking for the frame's address
 * makes the compiler save rbp there, with the return address above it. */
SEARCHES_MEMORY static __attribute__((noinline)) Registers own_registers(void)
{
    const volatile Address *frame = __builtin_frame_address(0);
    return (Registers){frame[1], (Address)(frame + 2), frame[0], (Address)frame / PAGE_BYTES};
}

/* Step out of stanch's own frames. That recovers the caller's rbp, which the shim's fast paths do not save. */
static bool reach_caller(Caller caller, Registers *at, Loaded *loaded)
{
    for (int left = OWN_FRAMES_READ; at->pc != (Address)caller.address; left--) {
        const CallSite *site = left ? find_site(at->pc, loaded) : NULL;
        if (!site || !step_out(at, site->rule))
            return false;
    }
    return true;
}

/* Add a frame to `calls`. Returns false if there is no room for more. */
static bool record(CallSite *site, const Loaded *loaded, NativeCalls *calls)
{
    if (!calls->library)
        calls->library = site->library.location;
    if (!site->location)
        site->location = stacks_native_frame(site->library.location, site->pc - loaded->map->l_addr, site->code);
    if (site->location)
        calls->frames[calls->depth++] = site->location;
    return site->location && calls->depth < NATIVE_DEPTH;
}

void unwind_calls(Caller caller, NativeCalls *calls)
{
    calls->library = calls->depth = 0;
    if (!cache)
        return;
    Registers at = own_registers();
    Loaded loaded = permanent[CORE];
    if (!reach_caller(caller, &at, &loaded))
        return;
    for (int read = 0, skipped = 0; read < FRAMES_READ; read++) {
        bool is_interpreter = contains(&permanent[INTERPRETER], at.pc);
        if (is_interpreter && (calls->depth || skipped++ == INTERPRETER_FRAMES_SKIPPED))
            return;
        CallSite *site = find_site(at.pc, &loaded);
        /* A library beyond the bytecode loop only called the Python code that allocates. */
        if (!site || site->runs_bytecode)
            return;
        if (!is_interpreter && !site->library.is_runtime && !record(site, &loaded, calls))
            return;
        if (!step_out(&at, site->rule))
            return;
    }
}

size_t unwind_resident_bytes(void)
{
    return cache ? sizeof *cache : 0;
}

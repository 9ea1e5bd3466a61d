#include "sampling/resources.h"

#include "common/pages.h"
#include "peaks/recorder.h"
#include "sampling/libraries.h"
#include "sampling/malloc_sampler.h"

#include <pthread.h>

Resources *resources;

static pthread_key_t thread_key;
static uint32_t free_threads; /* the index of the first free entry plus one, or 0 if there is none */

static void release_thread(Thread *thread)
{
    stacks_release(thread->stack);
    *thread = (Thread){.next_free = free_threads};
    free_threads = (uint32_t)(thread - resources->threads) + 1;
}

static void end_thread(void *entry)
{
    preloaded_shim->thread()->origin = 0;
    if (!live_samples_lock())
        return;
    release_thread(entry);
    live_samples_unlock();
}

void resources_after_fork(void)
{
    if (!resources || !live_samples_lock())
        return;
    for (Thread *each = resources->threads; each < resources->threads + resources->thread_count; each++)
        if (each->start.function && each != pthread_getspecific(thread_key))
            release_thread(each);
    memset(resources->opened_here, 0, sizeof resources->opened_here);
    tmpfs_files_forget();
    live_samples_unlock();
}

bool resources_init(void)
{
    return pthread_key_create(&thread_key, end_thread) == 0 && (resources = pages_new(sizeof *resources));
}

/* Return the index of the first mapping that starts below `address`. */
static size_t first_below(uintptr_t address)
{
    size_t low = 0, high = resources->mapping_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (resources->mappings[middle].start >= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void insert_mapping(Mapping mapping)
{
    if (resources->mapping_count == MAPPING_LIMIT) {
        stacks_release(mapping.stack);
        return;
    }
    size_t index = first_below(mapping.start);
    Mapping *slot = &resources->mappings[index];
    memmove(slot + 1, slot, (resources->mapping_count++ - index) * sizeof *slot);
    *slot = mapping;
    live_bytes_change(mapping_private_bytes(slot));
}

static uintptr_t page_end(const void *start, size_t size)
{
    uintptr_t page = (uintptr_t)getpagesize();
    return ((uintptr_t)start + size + page - 1) & ~(page - 1);
}

/* Remove a range that may cover any parts of any mappings. Returns the flags of the lowest one hit, or else 0. */
static int remove_mappings(uintptr_t start, uintptr_t end)
{
    int flags = 0;
    for (size_t index; start < end && (index = first_below(end)) < resources->mapping_count;) {
        Mapping *slot = &resources->mappings[index], old = *slot;
        if (old.end <= start)
            break;
        flags = old.flags;
        live_bytes_change(-mapping_private_bytes(&old));
        memmove(slot, slot + 1, (--resources->mapping_count - index) * sizeof *slot);
        if (old.end > end)
            insert_mapping((Mapping){end, old.end, stacks_retain(old.stack), flags, old.born_ns});
        if (old.start < start)
            insert_mapping((Mapping){old.start, start, stacks_retain(old.stack), flags, old.born_ns});
        stacks_release(old.stack);
    }
    return flags;
}

void resources_mapped(const void *start, size_t size, int flags, Caller caller)
{
    if (!live_samples_lock())
        return;
    int saved_errno = errno;
    remove_mappings((uintptr_t)start, page_end(start, size));
    StackId stack = native_call_stack_signal_safe(caller, WITH_NATIVE_FRAMES);
    insert_mapping((Mapping){(uintptr_t)start, page_end(start, size), stack, flags, now_ns()});
    if (flags & MAP_SHARED)
        recorder_note_origin(ORIGIN_OF_FILE, stack);
    else if (recorder_is_due() && !may_have_interrupted_python())
        recorder_note_rise();
    errno = saved_errno;
    live_samples_unlock();
}

int resources_unmapping(const void *start, size_t size)
{
    if (!live_samples_lock())
        return 0;
    int flags = remove_mappings((uintptr_t)start, page_end(start, size));
    live_samples_unlock();
    return flags;
}

static void replace_stack(StackId *slot, Caller caller)
{
    StackId old = *slot;
    *slot = native_call_stack_signal_safe(caller, LIBRARY_ONLY);
    stacks_release(old);
}

void resources_opened(int descriptor, Creation creation, Caller caller)
{
    if (descriptor >= DESCRIPTOR_LIMIT || !live_samples_lock())
        return;
    malloc_sampler_record_handle(caller);
    replace_stack(&resources->descriptors[descriptor], caller);
    resources->descriptor_count = MAX(resources->descriptor_count, (size_t)descriptor + 1);
    resources->opened_here[descriptor / 64] |= (uint64_t)1 << descriptor % 64;
    if (creation != CREATES_NOTHING)
        tmpfs_files_add(descriptor, creation, resources->descriptors[descriptor]);
    live_samples_unlock();
}

void resources_spawning(void)
{
    if (!resources || !live_samples_lock())
        return;
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    Spawn *spawn = &resources->spawns[resources->spawn_count++ % SPAWN_LIMIT];
    spawn->boot_ns = (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
    replace_stack(&spawn->stack, (Caller){0});
    recorder_note_origin(ORIGIN_OF_CHILD, spawn->stack);
    live_samples_unlock();
}

static void *run_thread(void *entry)
{
    Thread *thread = entry;
    thread->stack_top = __builtin_frame_address(0);
    preloaded_shim->thread()->origin = thread->stack;
    pthread_setspecific(thread_key, thread);
    return thread->start.function(thread->start.argument);
}

ThreadStart resources_starting_thread(ThreadStart start, Caller caller)
{
    if (!live_samples_lock())
        return start;
    Thread *thread = NULL;
    if (free_threads) {
        thread = &resources->threads[free_threads - 1];
        free_threads = thread->next_free;
    } else if (resources->thread_count < THREAD_LIMIT) {
        thread = &resources->threads[resources->thread_count++];
    }
    if (thread)
        *thread = (Thread){start, NULL, native_call_stack(caller, LIBRARY_ONLY), 0};
    live_samples_unlock();
    return thread ? (ThreadStart){run_thread, thread} : start;
}

void resources_thread_failed(ThreadStart wrapped)
{
    StackId own = preloaded_shim->thread()->origin;
    end_thread(wrapped.argument);
    preloaded_shim->thread()->origin = own;
}

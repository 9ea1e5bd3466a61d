#include "reader/outside.h"

#include "common/user_files.h"
#include "reader/find_interpreter.h"
#include "heap/walk/roots.h"
#include "summary/writer.h"
#include "target/objects.h"
#include "target/strings.h"

#include <signal.h>
#include <sys/prctl.h>

/* The cache may grow to this share of the target's size, within these bounds, and to a quarter of the allowance. */
#define CACHE_SHARE 8
#define SMALLEST_CACHE_BYTES ((uint64_t)64 << 20)
#define LARGEST_CACHE_BYTES ((uint64_t)1 << 30)

static void report(int outcome, UNUSED bool is_tidy)
{
    control->outcome = outcome;
    control->finished = control->started;
}

static void choose_layout(void *target)
{
    if (!target_choose_layout(target))
        guard_abort(OUTCOME_UNKNOWN_VERSION);
}

/* Write the folder of the file that a module's global names, with its slash and a NUL. Returns the bytes written. */
static size_t write_folder(const Target *target, const char *module, const char *global, char out[TEXT_LIMIT])
{
    Address globals = module_dict(target, dict_lookup(target, target->interpreter.modules, module));
    str_encode(target, dict_lookup(target, globals, global), out);
    char *slash = strrchr(out, '/');
    if (!slash)
        return 0;
    slash[1] = '\0';
    return strlen(out) + 1;
}

/* Take the same folders for libraries as _probe/core_setup.py does. */
static void learn_libraries(void *target)
{
    char folders[2 * TEXT_LIMIT];
    size_t used = write_folder(target, "os", "__file__", folders);
    size_t scripts = write_folder(target, "sys", "executable", folders + used);
    if (scripts >= sizeof "/bin/" && strcmp(folders + used + scripts - sizeof "/bin/", "/bin/") == 0)
        used += scripts;
    user_files_configure("", 0, folders, used);
}

_Noreturn void outside_main(OutsideRequest *request)
{
    CaptureRequest *capture = &request->capture;
    control = request->control;
    capture->start.number = control->started;
    guard_start(capture->partial_path, CAPTURE_OUTSIDE, report);
    prctl(PR_SET_NAME, "stanch-reader");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != request->parent)
        guard_abort(ECANCELED);
    yield_to_the_program(control->niceness);
    guard_measure_memory();
    if (!stacks_init())
        guard_abort(ENOMEM);

    bool is_core = request->source.memory_descriptor < 0;
    uint64_t cache_bytes = MAX(capture->start.resident_bytes / CACHE_SHARE, SMALLEST_CACHE_BYTES);
    cache_bytes = MIN(MIN(cache_bytes, LARGEST_CACHE_BYTES), (uint64_t)control->allowed_bytes / 4);
    Target target = {.symbols = request->symbols};
    cached_memory_open(&target.memory, &request->source, cache_bytes);
    if (!guard_run(choose_layout, &target) || !find_interpreter(&target))
        guard_abort(OUTCOME_NO_INTERPRETER);
    guard_run(learn_libraries, &target);
    if (is_core)
        capture->start.resident_bytes = cached_memory_survey_core(&target.memory);

    Walk *walk = walk_new(&target, capture->frame_history, capture->start.number);
    walk->summary.source = is_core ? SOURCE_CORE_FILE : SOURCE_PROCESS;
    guard_set_faults(0);
    roots_walk(walk);
    write_checkpoint(capture->partial_path, &walk->summary, &capture->start);
    guard_finish(capture->final_path);
}

#include "summary/writer.h"

#include "heap/runtime/guard.h"
#include "probe/shared_pages.h"
#include "sampling/malloc_sampler.h"
#include "sampling/python_sampler.h"
#include "sampling/tmpfs_files.h"
#include "sampling/unwind.h"
#include "summary/rows.h"
#include "target/collector.h"

#include <fcntl.h>

#define FORMAT_VERSION 1

static const char *const TALLY_TAGS[TALLY_KINDS] = {
    "sites   ", "ages    ", "parked  ", "raised  ", "native  ", "device  ", "pinned  ", "mappings", "threads ",
    "files   ", "spawns  ", "foreign ", "views   ", "expiries"};

typedef struct {
    int descriptor;
    uint64_t sum, sum_of_sums; /* the running Adler-32 checksum, as zlib computes it */
} File;

/* _model/checkpoint.py has the same fields. */
typedef struct {
    uint64_t number, units, busy_ns, resident_bytes, probe_bytes, sample_interval, lost_stacks, sampler_repairs;
    uint64_t faults, truncated, gc_enabled, gc_young_count, gc_thresholds[3], gc_runs[3], gc_long_lived;
    uint64_t gc_long_lived_pending, native_interval, malloc_free_bytes, pymalloc_free_bytes;
    uint64_t torch_allocated_bytes, torch_reserved_bytes, allocated_bytes;
} Vitals;

static void write_all(File *file, const void *data, size_t size)
{
    const unsigned char *bytes = data;
    for (size_t done = 0; done < size; file->sum %= 65521, file->sum_of_sums %= 65521)
        for (size_t end = MIN(done + 65536, size); done < end; done++)
            file->sum_of_sums += file->sum += bytes[done];
    while (size) {
        ssize_t written = write(file->descriptor, bytes, size);
        if (written < 0)
            guard_abort(errno);
        bytes += written;
        size -= (size_t)written;
    }
}

static void write_section(File *file, const char tag[8], const void *data, uint64_t size)
{
    write_all(file, tag, 8);
    write_all(file, &size, sizeof size);
    write_all(file, data, size);
}

typedef struct {
    const Target *target;
    Vitals *vitals;
} CollectorReading;

static void read_collector(void *argument)
{
    const Target *target = ((CollectorReading *)argument)->target;
    Vitals *vitals = ((CollectorReading *)argument)->vitals;
    Address collector = target->interpreter.collector;
    vitals->gc_enabled = (uint64_t)INT(target, collector, collector.enabled);
    vitals->gc_young_count = (uint64_t)INT(target, generation_at(target, collector, 0), generation.count);
    vitals->gc_long_lived = WORD(target, collector, collector.long_lived);
    vitals->gc_long_lived_pending =
        collects_incrementally(target) ? UINT64_MAX : WORD(target, collector, collector.long_lived_pending);
    for (unsigned i = 0; i < LENGTH(vitals->gc_runs); i++) {
        vitals->gc_thresholds[i] = (uint64_t)INT(target, generation_at(target, collector, i), generation.threshold);
        vitals->gc_runs[i] = collector_runs(target, i);
    }
}

static void write_vitals(File *file, const Summary *summary, const CaptureStart *start)
{
    Vitals vitals = {
        .number = (uint64_t)start->number,
        .units = (uint64_t)start->units,
        .busy_ns = start->busy_ns,
        .resident_bytes = start->resident_bytes + summary->shared_resident_bytes,
        .truncated = summary->paths.is_truncated,
        .native_interval = summary->knows_malloc, /* from outside, every block is measured */
        .malloc_free_bytes = summary->malloc_free_bytes,
        .pymalloc_free_bytes = summary->pymalloc_free_bytes,
        .torch_allocated_bytes = (uint64_t)start->torch_allocated_bytes,
        .torch_reserved_bytes = (uint64_t)start->torch_reserved_bytes,
    };
    guard_run(read_collector, &(CollectorReading){summary->target, &vitals});
    if (IS_INSIDE) {
        vitals.probe_bytes = live_samples_resident_bytes() + tmpfs_files_resident_bytes() + unwind_resident_bytes();
        vitals.sample_interval = python_sampler_interval();
        vitals.lost_stacks = stacks_lost();
        vitals.sampler_repairs = python_sampler_repair_count();
        vitals.faults = guard_faults();
        vitals.native_interval = malloc_sampler_interval();
        vitals.allocated_bytes = python_sampler_allocated_bytes();
    }
    write_section(file, "vitals  ", &vitals, sizeof vitals);
}

void write_checkpoint(const char *path, Summary *summary, const CaptureStart *start)
{
    Rows rows = rows_build(summary);
    File file = {open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0600), 1, 0};
    if (file.descriptor < 0)
        guard_abort(errno);
    uint64_t version = FORMAT_VERSION;
    write_section(&file, "stanchcp", &version, sizeof version);
    write_vitals(&file, summary, start);
    const struct {
        const char *tag;
        Buffer *rows;
    } sections[] = {{"strings ", &rows.strings},   {"shapes  ", &rows.shapes},    {"nodes   ", &rows.nodes},
                    {"links   ", &rows.links},     {"places  ", &rows.locations}, {"stacks  ", &rows.stacks},
                    {"tmpfs   ", &rows.tmpfs},     {"shared  ", &rows.shared},    {"retained", &rows.retained},
                    {"aliases ", &rows.aliases},   {"modules ", &rows.modules}};
    for (size_t i = 0; i < LENGTH(sections); i++)
        write_section(&file, sections[i].tag, sections[i].rows->data, sections[i].rows->used);
    for (int kind = 0; kind < TALLY_KINDS; kind++)
        write_section(&file, TALLY_TAGS[kind], rows.tallies[kind].data, rows.tallies[kind].used);
    uint64_t outside[] = {summary->source, summary->torn_references + guard_faults()};
    if (IS_INSIDE)
        write_section(&file, "clock   ", &summary->began_ns, sizeof summary->began_ns);
    else
        write_section(&file, "outside ", outside, sizeof outside);
    if (IS_INSIDE && shared_pages.is_measured)
        write_section(&file, "pages   ", (uint64_t[]){shared_pages.shared_bytes, shared_pages.private_bytes}, 16);
    uint32_t checksum = (uint32_t)(file.sum_of_sums << 16 | file.sum);
    write_section(&file, "end     ", &checksum, sizeof checksum);
    if (close(file.descriptor) < 0)
        guard_abort(errno);
}

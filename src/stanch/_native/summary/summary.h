/* Everything that a walk finds out, and that summary/writer.c stores. */
#pragma once

#include "summary/retained.h"
#include "summary/sharing.h"

/* The state of the program when the capture began. */
typedef struct {
    int64_t number;
    long long units;                       /* the units of work done so far */
    unsigned long long busy_ns;            /* time since the recording began, minus a check's waits for its launcher */
    unsigned long long resident_bytes;
    long long torch_allocated_bytes, torch_reserved_bytes; /* -1 when unknown */
} CaptureStart;

/* Stored in checkpoints: _model/checkpoint.py has the same numbers. */
typedef enum { SOURCE_PROBE, SOURCE_PROCESS, SOURCE_CORE_FILE } Source;

/* The files in one tmpfs that one stack made. */
typedef struct {
    StackId stack;
    const char *mount_point; /* empty for files without a name */
    uint64_t files, bytes;
    uint64_t free_bytes; /* the room left in the mount, or UINT64_MAX if it has no limit that is known */
} TmpfsUsage;

typedef struct {
    Buffer usages;
    Map index;
} Tmpfs;

typedef struct {
    const Target *target;
    Source source;
    Shapes shapes;
    Paths paths;
    Retained retained;
    Sharing sharing;
    Tmpfs tmpfs;
    Buffer modules;    /* a shape for __main__ and for each extension module, whose `name` is that of its file */
    uint64_t began_ns; /* the moment from which the ages of samples are counted */
    uint64_t malloc_free_bytes, pymalloc_free_bytes; /* resident, but used by nothing */
    uint64_t shared_resident_bytes; /* in shared anonymous mappings, which the capture's own measure leaves out */
    uint64_t torn_references;       /* those that led to no object, as the target changed or the core is damaged */
    bool knows_malloc;              /* glibc's heaps were found */
} Summary;

/* Read from a loaded library's unwind tables how to get from a frame to its caller's, on x86-64.
 *
 * Only the rules that compilers write for ordinary functions are understood. Nothing here calls malloc, takes a
 * lock or makes a system call. */
#pragma once

#include "common/base.h"

/* What a frame's CFA is counted from. The CFA is the caller's stack pointer, and the return address lies just
 * below it. NO_BASE means that the frame has no caller, or that its rule is not understood. */
typedef enum { NO_BASE, FROM_RSP, FROM_RBP } FrameBase;

#define RBP_UNCHANGED 0
#define RBP_LOST 1

typedef struct {
    int32_t cfa_offset;
    int16_t rbp_offset; /* where the caller's rbp is saved, counted from the CFA, or one of the two values above */
    uint8_t base;       /* a FrameBase */
} FrameRule;

/* A loaded library: the addresses that it spans, and its .eh_frame_hdr. */
typedef struct {
    Address start, end, header;
} UnwindTables;

typedef struct {
    Address function;    /* where the function, or this piece of it, starts */
    Address entry;       /* the function's entry (FDE) in .eh_frame */
    size_t entry_bytes;
    FrameRule rule;
} FrameDescription;

/* Describe the frame of the function that has the instruction at `pc`. Returns false if the tables have no entry
 * for it. The library must stay loaded during the call. */
bool eh_frame_describe(const UnwindTables *tables, Address pc, FrameDescription *found);

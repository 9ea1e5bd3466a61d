/* Find the blocks that glibc's malloc has handed out, and the free space in malloc's heaps and pymalloc's pools.
 *
 * They are found by their headers, so the program does no bookkeeping for this. */
#pragma once

#include "heap/native/blocks.h"
#include "summary/summary.h"

/* Fill in `blocks`, and the summary's totals of free bytes. */
void survey_allocators(Blocks *blocks, Summary *summary);

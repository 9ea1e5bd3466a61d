/* Turn a summary into the tables of a checkpoint, without the nodes that are too small to matter. */
#pragma once

#include "summary/summary.h"

typedef struct {
    Buffer strings, shapes, nodes, links, locations, stacks, tmpfs, shared, retained, aliases, modules;
    Buffer tallies[TALLY_KINDS];
} Rows;

Rows rows_build(Summary *summary);

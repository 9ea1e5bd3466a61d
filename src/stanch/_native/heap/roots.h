/* Walk the whole heap, starting with the roots that give objects the most useful names. */
#pragma once

#include "common/compat.h"

/* Fill the tables of summary/paths.h. `checkpoint` is the number of the checkpoint being taken. */
void roots_walk(int64_t checkpoint);

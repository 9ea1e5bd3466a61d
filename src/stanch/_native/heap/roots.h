/* Walk the whole heap, from the roots that give the best names to those that give the worst. */
#pragma once

#include "common/compat.h"

/* Capture process only. Fills the tables of summary/paths.h. */
void roots_walk(int64_t checkpoint);

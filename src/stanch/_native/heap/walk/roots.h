/* Walk the whole heap, starting with the roots that give objects the most useful names. */
#pragma once

#include "heap/walk/walk.h"

/* Fill in the walk's summary. */
void roots_walk(Walk *walk);

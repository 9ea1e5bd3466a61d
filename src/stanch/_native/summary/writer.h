/* Write the tables of summary/paths.h as a checkpoint. Capture process only; docs/formats.md has the format. */
#pragma once

#include "heap/clone.h"

void write_checkpoint(const char *path, const Moment *moment);

/* Write the tables of paths.h as a checkpoint. Capture process only; docs/formats.md has the format. */
#pragma once

#include "clone.h"

void write_checkpoint(const char *path, const Moment *moment);

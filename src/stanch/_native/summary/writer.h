/* Write the tables of summary/paths.h as a checkpoint file. docs/formats.md describes the format. */
#pragma once

#include "heap/clone.h"

/* Aborts the capture if the file cannot be written. */
void write_checkpoint(const char *path, const CaptureStart *start);

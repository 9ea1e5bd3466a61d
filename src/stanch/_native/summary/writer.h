/* Write a summary as a checkpoint file. docs/formats.md describes the format. */
#pragma once

#include "summary/summary.h"

/* Aborts the capture if the file cannot be written. */
void write_checkpoint(const char *path, Summary *summary, const CaptureStart *start);

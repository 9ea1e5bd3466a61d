/* Write the text of a peak's record into a fixed buffer. Each row is a JSON array on a line of its own, and
 * docs/formats.md lists the rows. Needs live_samples_lock(), and never calls malloc. */
#pragma once

#include "sampling/stacks.h"

typedef struct {
    char *text;
    size_t used, row_start, size;
} Rows;

/* Only one text may be under way at a time. */
Rows rows_begin(char *buffer, size_t size);

/* Add a row of `tag` and `numbers`, followed by a list of the places in `locations`. The rows that define those
 * places are added first, unless the text has them already. A row that does not fit is left out. */
void rows_add(Rows *rows, const char *tag, const int64_t *numbers, size_t count, const uint32_t *locations,
              size_t depth);

#define NUMBERS(...) (const int64_t[]){__VA_ARGS__}, LENGTH(((const int64_t[]){__VA_ARGS__}))

static inline const uint32_t *locations_of(StackId stack)
{
    return stacks_get(stack)->locations;
}

#define PLACES(stack) locations_of(stack), stacks_get(stack)->depth
#define NO_PLACES NULL, 0

/* Add the last row, which always fits, and return the size of the text. A text is whole if its first and last
 * rows have the same `serial`. */
size_t rows_end(Rows *rows, int64_t serial);

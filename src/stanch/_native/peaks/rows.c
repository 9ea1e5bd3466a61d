#include "peaks/rows.h"

#include "common/hash.h"

#define END_BYTES 48
/* Definitions stop this far from the end, so that the row which uses them still fits. */
#define ROW_BYTES (STACK_DEPTH * 8 + 256)
#define DEFINED_SLOTS 4096

/* The texts and places that are defined so far, as a hash set. A place's key is odd, and a text's is even. */
static uint32_t defined[DEFINED_SLOTS];
static size_t defined_count;

Rows rows_begin(char *buffer, size_t size)
{
    memset(defined, 0, sizeof defined);
    defined_count = 0;
    return (Rows){buffer, 0, 0, size - END_BYTES};
}

static void put(Rows *rows, char character)
{
    if (rows->used < rows->size)
        rows->text[rows->used] = character;
    rows->used++;
}

static void put_number(Rows *rows, int64_t number)
{
    char digits[20];
    size_t count = 0;
    if (number < 0)
        put(rows, '-');
    for (uint64_t left = number < 0 ? -(uint64_t)number : (uint64_t)number; left || !count; left /= 10)
        digits[count++] = (char)('0' + left % 10);
    while (count)
        put(rows, digits[--count]);
}

static void put_string(Rows *rows, const char *string)
{
    put(rows, '"');
    for (; *string; string++) {
        if (*string == '"' || *string == '\\')
            put(rows, '\\');
        put(rows, (unsigned char)*string < ' ' ? '?' : *string);
    }
    put(rows, '"');
}

static void open_row(Rows *rows, const char *tag, const int64_t *numbers, size_t count)
{
    rows->row_start = rows->used;
    put(rows, '[');
    put_string(rows, tag);
    for (size_t i = 0; i < count; i++) {
        put(rows, ',');
        put_number(rows, numbers[i]);
    }
}

/* End the row, or take it back and return false if it leaves fewer than `spare` bytes. */
static bool close_row(Rows *rows, size_t spare)
{
    put(rows, ']');
    put(rows, '\n');
    bool fits = rows->used + spare <= rows->size;
    if (!fits)
        rows->used = rows->row_start;
    return fits;
}

static uint32_t *slot_of(uint32_t key)
{
    size_t index = mix(0, key) % DEFINED_SLOTS;
    while (defined[index] && defined[index] != key)
        index = (index + 1) % DEFINED_SLOTS;
    return &defined[index];
}

static bool close_definition(Rows *rows, uint32_t key)
{
    if (!close_row(rows, 2 * defined_count < DEFINED_SLOTS ? ROW_BYTES : rows->size))
        return false;
    defined_count++;
    return (*slot_of(key) = key);
}

static bool define_text(Rows *rows, uint32_t id)
{
    if (*slot_of(2 * id))
        return true;
    open_row(rows, "text", NUMBERS(id));
    put(rows, ',');
    put_string(rows, stacks_text(id));
    return close_definition(rows, 2 * id);
}

static bool define_place(Rows *rows, uint32_t id)
{
    const Location *place = stacks_location(id);
    if (*slot_of(2 * id + 1))
        return true;
    if (!define_text(rows, place->file) || !define_text(rows, place->function))
        return false;
    open_row(rows, "place", NUMBERS(id, place->file, place->function, place->line, place->is_user));
    return close_definition(rows, 2 * id + 1);
}

void rows_add(Rows *rows, const char *tag, const int64_t *numbers, size_t count, const uint32_t *locations,
              size_t depth)
{
    size_t known = 0;
    while (known < depth && define_place(rows, locations[known]))
        known++;
    open_row(rows, tag, numbers, count);
    put(rows, ',');
    put(rows, '[');
    for (size_t i = 0; i < known; i++) {
        if (i)
            put(rows, ',');
        put_number(rows, locations[i]);
    }
    put(rows, ']');
    close_row(rows, 0);
}

size_t rows_end(Rows *rows, int64_t serial)
{
    rows->size += END_BYTES;
    open_row(rows, "end", NUMBERS(serial));
    close_row(rows, 0);
    return rows->used;
}

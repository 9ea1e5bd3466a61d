/* Read the target's str objects. */
#pragma once

#include "target/target.h"

#define NO_HASH UINT64_MAX

/* The fields of a str. */
typedef struct {
    size_t length;
    Address data;
    uint8_t kind; /* the bytes in each character */
    bool is_compact, is_ascii, is_interned;
} Str;

static inline Str str_fields(const Target *target, Address string)
{
    const Layout *layout = &target->layout;
    uint32_t state = (uint32_t)INT(target, string, str.state);
    Str str = {.length = WORD(target, string, str.length),
               .kind = state >> layout->str.kind_shift & 7,
               .is_compact = state & layout->str.compact_bit,
               .is_ascii = state & layout->str.ascii_bit,
               .is_interned = state & layout->str.interned_bits};
    str.data = !str.is_compact ? WORD(target, string, str.data)
                               : string + (str.is_ascii ? layout->str.ascii_size : layout->str.compact_size);
    return str;
}

uint32_t str_character(const Target *target, Str str, size_t index);

/* Write `string` to `out` as NUL-terminated UTF-8, cut to fit, and return its length.
 * Lone surrogates are encoded like any other code point; anything but a str gives "". */
size_t str_encode(const Target *target, Address string, char out[TEXT_LIMIT]);

/* Whether `string` is exactly a str, with this text of at most 64 characters. */
bool str_equals(const Target *target, Address string, const char *ascii);

/* Return dict[ascii], or 0 if that is missing or `dict` is no dict. This scans, so it needs no hash function. */
Address dict_lookup(const Target *target, Address dict, const char *ascii);

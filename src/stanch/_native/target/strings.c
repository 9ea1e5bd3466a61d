#include "target/strings.h"

#include "target/objects.h"

uint32_t str_character(const Target *target, Str str, size_t index)
{
    if (str.kind == 4)
        return (uint32_t)memory_int(&target->memory, str.data + 4 * index);
    if (str.kind == 2)
        return *(const uint16_t *)memory_at(&target->memory, str.data + 2 * index, 2);
    return memory_byte(&target->memory, str.data + index);
}

size_t str_encode(const Target *target, Address string, char out[TEXT_LIMIT])
{
    bool is_str = string && type_has(target, type_of(target, string), TYPE_IS_STR);
    Str str = is_str ? str_fields(target, string) : (Str){0};
    size_t used = 0;
    if (str.is_ascii && str.length < TEXT_LIMIT - 5) {
        memory_copy(&target->memory, str.data, out, str.length);
        used = strnlen(out, str.length);
    }
    for (size_t i = used; str.data && i < str.length && used + 5 < TEXT_LIMIT; i++) {
        uint32_t point = str_character(target, str, i);
        if (point < 0x80) {
            out[used++] = point ? (char)point : '?';
            continue;
        }
        int following = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
        out[used++] = (char)(0xFF80u >> following | point >> 6 * following);
        while (following--)
            out[used++] = (char)(0x80 | (point >> 6 * following & 0x3F));
    }
    out[used] = '\0';
    return used;
}

bool str_equals(const Target *target, Address string, const char *ascii)
{
    char text[64];
    size_t length = strlen(ascii);
    if (length > sizeof text || !IS_EXACTLY(target, string, str) || WORD(target, string, str.length) != length)
        return false;
    Str str = str_fields(target, string);
    if (str.is_ascii)
        memory_copy(&target->memory, str.data, text, length);
    return str.is_ascii && memcmp(text, ascii, length) == 0;
}

Address dict_lookup(const Target *target, Address dict, const char *ascii)
{
    if (dict && inherits(target, type_of(target, dict), target->symbols.dict))
        EACH_ENTRY(entry, target, dict)
            if (str_equals(target, entry.key, ascii))
                return entry.value;
    return 0;
}

#include "heap/cpython/names.h"

#include "common/user_files.h"
#include "heap/cpython/prefetch.h"
#include "heap/runtime/guard.h"
#include "target/strings.h"

enum { LIBRARY_NAME = 1, USER_NAME = 2 };

bool is_user_code(Names *names, Address code)
{
    Address file = WORD(names->target, code, code.file);
    if (file != names->last_file) {
        char path[TEXT_LIMIT];
        str_encode(names->target, file, path);
        names->last_file_is_users = is_user_file(path);
        names->last_file = file;
    }
    return names->last_file_is_users;
}

/* Return the key of a str in `users_by_hash`, or 0 if it is no str or has no hash yet. */
static uint64_t name_key(const Target *target, Address name)
{
    uint64_t hash = IS_EXACTLY(target, name, str) ? WORD(target, name, str.hash) : NO_HASH;
    return hash == NO_HASH ? 0 : mix(0, hash);
}

void names_note(Names *names, Address code)
{
    if (may_be_pointer(code) && bitmap_add(&names->seen, code))
        *PUSH(names->codes, Address) = code;
}

static void prefetch_codes(const Target *target, const Address *codes)
{
    prefetch_object(codes[6]);
    prefetch(codes[6] + target->layout.code.file);
    prefetch_object(WORD(target, codes[4], code.names));
    prefetch_object(WORD(target, codes[4], code.constants));
    Address tuples[] = {WORD(target, codes[2], code.names), WORD(target, codes[2], code.constants)};
    for (size_t i = 0; i < LENGTH(tuples); i++)
        prefetch_items(tuple_items(target, tuples[i]), 0, size_of(target, tuples[i]));
}

static void learn(void *argument, size_t index)
{
    Names *names = argument;
    const Target *target = names->target;
    if (IS_INSIDE && index + 6 < COUNT(names->codes, Address))
        prefetch_codes(target, ITEMS(names->codes, Address) + index);
    Address code = ITEMS(names->codes, Address)[index];
    if (!IS_EXACTLY(target, code, code))
        return;
    uint32_t used_by = is_user_code(names, code) ? USER_NAME : LIBRARY_NAME;
    Address used = WORD(target, code, code.names), constants = WORD(target, code, code.constants);
    for (size_t i = 0, count = tuple_length(target, used); i < count; i++) {
        Address name = tuple_item(target, used, i);
        uint64_t key = used_by == USER_NAME || !bitmap_has(&names->seen, name) ? name_key(target, name) : 0;
        if (key) {
            bitmap_add(&names->seen, name);
            map_set(&names->users_by_hash, key, map_get(&names->users_by_hash, key) | used_by);
        }
    }
    for (size_t i = 0, count = tuple_length(target, constants); i < count; i++) {
        Address constant = tuple_item(target, constants, i);
        if (IS_EXACTLY(target, constant, code))
            names_note(names, constant);
        else if (IS_EXACTLY(target, constant, str) && references_to(target, constant) > 1)
            bitmap_add(&names->constants, constant);
    }
}

void names_learn(Names *names)
{
    for (size_t done = 0, count; done < (count = COUNT(names->codes, Address)); done = count)
        guard_each(done, count, learn, names);
    buffer_clear(&names->codes);
}

static uint32_t users_of_name(const Names *names, Address name)
{
    uint64_t key = name_key(names->target, name);
    return key ? map_get(&names->users_by_hash, key) : 0;
}

bool is_known_name(const Names *names, Address key)
{
    return users_of_name(names, key);
}

bool is_user_name(const Names *names, Address key)
{
    return users_of_name(names, key) & USER_NAME;
}

bool is_name_in_code(const Names *names, Address text)
{
    return is_interned_identifier(names->target, text) || (bitmap_has(&names->constants, text) && name_key(names->target, text));
}

bool is_interned_identifier(const Target *target, Address key)
{
    Str str = name_key(target, key) ? str_fields(target, key) : (Str){0};
    if (!str.is_interned || !str.length || str_character(target, str, 0) <= '9')
        return false;
    unsigned char letters[64];
    bool is_short = str.is_ascii && str.length <= sizeof letters, is_word = true;
    if (is_short)
        memory_copy(&target->memory, str.data, letters, str.length);
    for (size_t i = 0; i < MIN(str.length, TEXT_LIMIT); i++) {
        uint32_t point = is_short ? letters[i] : str_character(target, str, i);
        is_word &= (point >= 0x80) | (point == '_') | ((point | 32) - 'a' < 26) | (point - '0' < 10);
    }
    return is_word;
}

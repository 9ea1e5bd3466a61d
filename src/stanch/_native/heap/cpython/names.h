/* Tell names in the program's code from other strings. A dict key or an attribute name that is not a name in code
 * may be the user's data, and must not be written to a checkpoint. */
#pragma once

#include "heap/runtime/tables.h"
#include "target/target.h"

typedef struct {
    const Target *target;
    Map users_by_hash;
    Buffer codes;
    Bitmap seen; /* code objects already noted, and strings already learnt from libraries */
    Bitmap constants; /* strings that are constants of code, and that something else refers to as well */
    Address last_file;
    bool last_file_is_users;
} Names;

bool is_user_code(Names *names, Address code);

/* names_note() queues a code object. names_learn() reads the names of all queued code, and of code nested in it. */
void names_note(Names *names, Address code);
void names_learn(Names *names);

/* Whether any code uses `key` as a name, and whether the user's own code does. The second test is for dict keys:
 * libraries use so many words that data often matches one of them. */
bool is_known_name(const Names *names, Address key);
bool is_user_name(const Names *names, Address key);

/* Whether a context variable's name was written by a programmer, and not made from data as the program ran. */
bool is_name_in_code(const Names *names, Address text);

/* Whether `key` is interned and spelt like an identifier. Used for keys that are rarely data, such as globals. */
bool is_interned_identifier(const Target *target, Address key);

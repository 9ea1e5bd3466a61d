/* Words that the program's code uses as names. Any other key may be data, and is never recorded.
 * Capture process only.
 */
#pragma once

#include "common/compat.h"

bool is_user_code(const PyCodeObject *code);

/* Note some code, then learn the names in all that was noted and in the code nested in it. */
void names_note(PyCodeObject *code);
void names_learn(void);

bool is_known_name(PyObject *key);
bool is_users_name(PyObject *key); /* libraries use so many words that any key may be one */
bool is_interned_identifier(PyObject *key);

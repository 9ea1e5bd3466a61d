/* Tell names in the program's code from other strings. A dict key or an attribute name that is not a name in code
 * may be the user's data, and must not be written to a checkpoint. */
#pragma once

#include "common/compat.h"

bool is_user_code(const PyCodeObject *code);

/* names_note() queues a code object. names_learn() reads the names of all queued code, and of code nested in it. */
void names_note(PyCodeObject *code);
void names_learn(void);

/* Whether any code uses `key` as a name, and whether the user's own code does. The second test is for dict keys:
 * libraries use so many words that data often matches one of them. */
bool is_known_name(PyObject *key);
bool is_user_name(PyObject *key);
/* Whether `key` is interned and spelt like an identifier. Used for keys that are rarely data, such as globals. */
bool is_interned_identifier(PyObject *key);

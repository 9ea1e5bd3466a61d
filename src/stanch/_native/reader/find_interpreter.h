/* Find the main interpreter of a Python that cannot be asked.
 *
 * The structs of the runtime and of an interpreter differ between patch releases and between processors. So their
 * parts are not looked up in a table. They are searched for, and known by what they point to. */
#pragma once

#include "target/target.h"

/* Fill in `target->interpreter`. Returns false if Python has not started yet, has shut down or is damaged. */
bool find_interpreter(Target *target);

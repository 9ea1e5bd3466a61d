/* Tell objects from other memory, and remember which ones the walk has met. */
#pragma once

#include "heap/cpython/type_info.h"
#include "sampling/live_samples.h"

typedef struct {
    Types *types;
    Bitmap visited; /* the objects that the walk has reached */
    Bitmap tracked; /* those that the garbage collector tracks */
} KnownObjects;

/* Whether a live object lies at `word`, which may be any word. It does if it has a plausible count of references,
 * and a type whose own type is a metaclass. Only for a target that is read from outside. */
bool looks_like_object(KnownObjects *known, Address word);

/* Like looks_like_object(), for a word that should be an object, and so with fewer doubts. The cache may be older
 * than the object, so this looks again before it says no. Inside the program it always says yes. */
bool is_live_object(Types *types, Address object);

/* Return the object in a sampled block, which may be dead, or 0 if the block seems to hold none. */
Address object_in_sample(Types *types, const Sample *sample);

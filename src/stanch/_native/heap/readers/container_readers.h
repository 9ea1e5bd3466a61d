/* Follow the edges to the items of the built-in containers and streams. */
#pragma once

#include "heap/walk/walk.h"

void read_dict(Walk *walk, Owner owner, Address dict);
void read_items(Walk *walk, Owner owner, Address items, size_t count);
void read_set(Walk *walk, Owner owner, Address set);
void read_deque(Walk *walk, Owner owner, Address deque);
void read_lru_cache(Walk *walk, Owner owner, Address cache);
void read_context(Walk *walk, Owner owner, Address context);
void read_bytes_io(Walk *walk, Owner owner, Address stream);
void read_string_io(Walk *walk, Owner owner, Address stream);

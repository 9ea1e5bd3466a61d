/* Hash functions for the tables of the samplers and of the capture process. */
#pragma once

#include "common/base.h"

static inline uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * 0x9E3779B97F4A7C15u;
    return hash ^ (hash >> 29);
}

static inline uint64_t hash_bytes(const void *data, size_t size)
{
    const char *bytes = data;
    uint64_t hash = size + 1, word;
    for (; size >= sizeof word; size -= sizeof word, bytes += sizeof word) {
        memcpy(&word, bytes, sizeof word);
        hash = mix(hash, word);
    }
    word = 0;
    memcpy(&word, bytes, size);
    return mix(hash, word);
}

/* Return a 44-bit key for an object. The key is unique because every object takes at least 16 bytes. */
static inline uint64_t address_key(Address address)
{
    return address >> 4;
}

/* Containers that do not use malloc, because another thread may have held malloc's lock when the capture began.
 * They take pages from the kernel, and abort the capture when there are none. A zeroed container is empty. */
#pragma once

#include "common/hash.h"
#include "heap/runtime/scratch.h"

/* Sort records of at most 32 bytes by their leading uint64_t. This replaces qsort(), which may call malloc. */
void sort_by_first_word(void *records, size_t count, size_t size);

/* A growing array. Pushing may move it, so keep indexes rather than pointers. */
typedef struct {
    char *data;
    size_t used, capacity;
} Buffer;

void buffer_grow(Buffer *buffer, size_t extra);
void buffer_clear(Buffer *buffer);

static inline void *buffer_push(Buffer *buffer, size_t size)
{
    if (UNLIKELY(buffer->used + size > buffer->capacity))
        buffer_grow(buffer, size);
    buffer->used += size;
    return buffer->data + buffer->used - size;
}

/* Return the item at `index`, and first grow the buffer with zeros to include it. */
static inline void *buffer_item(Buffer *buffer, size_t index, size_t size)
{
    if ((index + 1) * size > buffer->used)
        buffer_push(buffer, (index + 1) * size - buffer->used);
    return buffer->data + index * size;
}

#define PUSH(buffer, Type) ((Type *)buffer_push(&(buffer), sizeof(Type)))
#define ITEMS(buffer, Type) ((Type *)(buffer).data)
#define COUNT(buffer, Type) ((buffer).used / sizeof(Type))
#define EACH(item, buffer, Type) \
    for (Type *item = ITEMS(buffer, Type); item != ITEMS(buffer, Type) + COUNT(buffer, Type); item++)

/* A hash map from keys to numbers below MAP_VALUE_LIMIT, in 8 bytes per entry. Only the low 44 bits of a key are
 * used. map_get() returns 0 for a missing key. */
#define MAP_VALUE_BITS 20
#define MAP_VALUE_LIMIT (1u << MAP_VALUE_BITS)

typedef struct {
    uint64_t *slots;
    size_t used, capacity;
} Map;

uint32_t map_get(const Map *map, uint64_t key);
void map_set(Map *map, uint64_t key, uint32_t value);
void map_clear(Map *map);

/* A Bitmap is a set of addresses, with one bit per 16 bytes. It allocates bits only for the 64 MiB regions in
 * use. */
#define ZONE_BITS 38
#define REGION_BITS 26
#define REGIONS_PER_ZONE (1u << (ZONE_BITS - REGION_BITS))

/* Regions are grouped in zones, because one flat table would take 32 MiB of address space, which `ulimit -v`
 * counts. */
typedef struct {
    uint64_t **zones[1u << (POINTER_WIDTH - ZONE_BITS)];
} Bitmap;

uint64_t *bitmap_new_region(Bitmap *bitmap, Address address);

/* Return the highest member at or below `address` and within about `reach` bytes of it, or 0. */
Address bitmap_previous(const Bitmap *bitmap, Address address, size_t reach);

static inline uint64_t *bitmap_region(const Bitmap *bitmap, Address address)
{
    uint64_t **zone = bitmap->zones[address >> ZONE_BITS];
    return zone ? zone[(address >> REGION_BITS) % REGIONS_PER_ZONE] : NULL;
}

static inline size_t bitmap_word(Address address)
{
    return (address & (((Address)1 << REGION_BITS) - 1)) >> 10;
}

static inline bool bitmap_has(const Bitmap *bitmap, Address address)
{
    const uint64_t *region = address >> POINTER_WIDTH ? NULL : bitmap_region(bitmap, address);
    return region && (region[bitmap_word(address)] >> (address >> 4 & 63) & 1);
}

/* Add an address. Returns false if it was in the set already. */
static inline bool bitmap_add(Bitmap *bitmap, Address address)
{
    address &= ((Address)1 << POINTER_WIDTH) - 1;
    uint64_t *region = bitmap_region(bitmap, address);
    if (UNLIKELY(!region))
        region = bitmap_new_region(bitmap, address);
    uint64_t *word = &region[bitmap_word(address)], bit = (uint64_t)1 << (address >> 4 & 63);
    if (*word & bit)
        return false;
    *word |= bit;
    return true;
}

static inline void bitmap_remove(Bitmap *bitmap, Address address)
{
    if (bitmap_has(bitmap, address))
        bitmap_region(bitmap, address)[bitmap_word(address)] &= ~((uint64_t)1 << (address >> 4 & 63));
}

/* A Bitmap holds pages too, by a key of 16 times their number. */
static inline Address page_key(Address address, size_t page_bytes)
{
    return address / page_bytes * 16;
}

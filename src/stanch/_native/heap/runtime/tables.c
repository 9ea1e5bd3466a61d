#include "heap/runtime/tables.h"

#include "heap/runtime/guard.h"

#include <sys/mman.h>

static void swap(char *one, char *other, size_t size)
{
    char spare[32];
    memcpy(spare, one, size);
    memcpy(one, other, size);
    memcpy(other, spare, size);
}

static void sift_down(char *records, size_t size, size_t root, size_t count)
{
#define KEY(index) (*(uint64_t *)(records + (index) * size))
    for (size_t child; (child = 2 * root + 1) < count; root = child) {
        child += child + 1 < count && KEY(child) < KEY(child + 1);
        if (KEY(root) >= KEY(child))
            return;
        swap(records + root * size, records + child * size, size);
    }
#undef KEY
}

void sort_by_first_word(void *records, size_t count, size_t size)
{
    for (size_t root = count / 2; root--;)
        sift_down(records, size, root, count);
    while (count > 1) {
        swap(records, (char *)records + --count * size, size);
        sift_down(records, size, 0, count);
    }
}

void buffer_grow(Buffer *buffer, size_t extra)
{
    size_t capacity = buffer->capacity ? buffer->capacity : 1 << 16;
    while (capacity < buffer->used + extra)
        capacity *= 2;
    buffer->data = buffer->data ? scratch_resize(buffer->data, buffer->capacity, capacity) : scratch_new(capacity);
    buffer->capacity = capacity;
}

void buffer_clear(Buffer *buffer)
{
    scratch_free(buffer->data, buffer->capacity);
    *buffer = (Buffer){0};
}

static uint64_t *map_slot(const Map *map, uint64_t key)
{
    uint64_t tag = key << MAP_VALUE_BITS;
    size_t mask = map->capacity - 1, index = (tag * 0x9E3779B97F4A7C15u) >> 36 & mask;
    while (map->slots[index] && (map->slots[index] ^ tag) >= MAP_VALUE_LIMIT)
        index = (index + 1) & mask;
    return &map->slots[index];
}

uint32_t map_get(const Map *map, uint64_t key)
{
    return map->slots ? *map_slot(map, key) & (MAP_VALUE_LIMIT - 1) : 0;
}

static void map_grow(Map *map)
{
    Map larger = {.used = map->used, .capacity = map->capacity ? map->capacity * 2 : 4096};
    if (larger.capacity > (size_t)1 << 28)
        guard_abort(ENOMEM);
    guard_require_bytes(larger.capacity * sizeof(uint64_t));
    larger.slots = scratch_new(larger.capacity * sizeof(uint64_t));
#ifdef MADV_POPULATE_WRITE
    /* Fault the pages in now. Otherwise each would fault twice, on its first read and on its first write. */
    madvise(larger.slots, larger.capacity * sizeof(uint64_t), MADV_POPULATE_WRITE);
#endif
    for (size_t index = 0; index < map->capacity; index++)
        if (map->slots[index])
            *map_slot(&larger, map->slots[index] >> MAP_VALUE_BITS) = map->slots[index];
    map_clear(map);
    *map = larger;
}

void map_set(Map *map, uint64_t key, uint32_t value)
{
    if (map->used * 4 >= map->capacity * 3)
        map_grow(map);
    uint64_t *slot = map_slot(map, key);
    map->used += !*slot;
    *slot = key << MAP_VALUE_BITS | value;
}

void map_clear(Map *map)
{
    scratch_free(map->slots, map->capacity * sizeof(uint64_t));
    *map = (Map){0};
}

uint64_t *bitmap_new_region(Bitmap *bitmap, Address address)
{
    uint64_t ***zone = &bitmap->zones[address >> ZONE_BITS];
    if (!*zone)
        *zone = scratch_part(REGIONS_PER_ZONE * sizeof **zone);
    return (*zone)[(address >> REGION_BITS) % REGIONS_PER_ZONE] = scratch_part(1 << (REGION_BITS - 7));
}

Address bitmap_previous(const Bitmap *bitmap, Address address, size_t reach)
{
    const Address word_span = 64 * 16;
    uint64_t mask = ~(uint64_t)0 >> (63 - (address >> 4 & 63));
    for (Address at = address & ~(word_span - 1); at && address - at <= reach + word_span; at -= word_span) {
        const uint64_t *region = bitmap_region(bitmap, at);
        uint64_t bits = region ? region[bitmap_word(at)] & mask : 0;
        if (bits)
            return at + 16 * (Address)(63 - __builtin_clzll(bits));
        mask = ~(uint64_t)0;
    }
    return 0;
}

/* The blocks that glibc's malloc has handed out, as heap/native/survey.h found them, and which of them have an owner.
 *
 * Another allocator has no heaps that can be walked, and then only large blocks and mappings are known. */
#pragma once

#include "heap/runtime/tables.h"
#include "target/memory.h"

#define CHUNK_HEADER 16
#define SMALLEST_CHUNK 32
#define SMALLEST_HOLE 1024
#define POOL_BYTES 16384
#define LARGEST_PYMALLOC_BLOCK 512

typedef struct {
    Address start; /* 0 when there is no block */
    size_t size;
    bool is_mapping; /* it comes straight from mmap(), and may be another allocator's arena */
} Block;

typedef struct {
    Address start, end;
    bool is_mapping;
} Span;

typedef struct {
    const Memory *memory;
    Bitmap starts, taken;
    Bitmap before_holes;                      /* the starts that a free chunk of SMALLEST_HOLE or more follows */
    Bitmap pools;                             /* pymalloc's, by page_key() */
    Buffer data_regions, heaps, large_blocks; /* Spans, in order of address */
    Buffer unjoined_regions;                  /* a thread's stack is one of these */
    int64_t unowned_bytes;                    /* in blocks that are not taken; counted only from outside */
} Blocks;

static inline size_t chunk_size(const Memory *memory, Address chunk)
{
    return memory_search_word(memory, chunk + WORD_BYTES) & ~(size_t)7;
}

/* Whether `chunk` has a header that fits in a heap which ends at `end`. */
bool is_chunk(const Memory *memory, Address chunk, Address end);

/* Whether a chunk is free, as the next chunk's header records. A heap's last chunk is unused space or an end
 * marker. */
bool is_free_chunk(const Memory *memory, Address chunk, Address end);

/* Return the memory that a block of malloc's takes. Of a large one, that is only the resident part. */
size_t blocks_weigh(const Blocks *blocks, Address start, size_t size);

/* Return the live block or anonymous mapping that `address` points into. */
Block blocks_find(const Blocks *blocks, Address address);

/* Like blocks_find(), but quicker for a block that has an owner, whose size it gives as 0. */
Block blocks_find_untaken(const Blocks *blocks, Address address);

/* Whether `address` lies in anonymous memory that neither malloc nor pymalloc manages. Known only from outside. */
bool blocks_is_foreign(const Blocks *blocks, Address address);

/* Mark the block at `start` as having an owner. Returns false if it had one. */
bool blocks_take(Blocks *blocks, Address start);

/* Return the size of the free chunk right after a block. A small one does not count, nor the top of a heap. */
size_t blocks_free_bytes_after(const Blocks *blocks, Address start);

/* Return the resident bytes of the thread stack whose top is at `address`. */
size_t blocks_stack_bytes(const Blocks *blocks, Address address);

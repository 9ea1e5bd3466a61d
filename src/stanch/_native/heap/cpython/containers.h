/* Go through the items of sets and deques, and through the members that a type declares. */
#pragma once

#include "target/objects.h"
#include "target/private_structs.h"

/* A set's table has a key and a hash in each slot. */
static inline size_t set_slots(const Target *target, Address set)
{
    size_t mask = WORD(target, set, set.mask);
    return mask & (mask + 1) ? 0 : mask + 1;
}

/* Return the key in a slot, or 0 if the slot is empty or its key was removed. */
static inline Address set_key(const Target *target, Address table, size_t slot)
{
    return word_at(target, table, 2 * slot + 1) == UINT64_MAX ? 0 : word_at(target, table, 2 * slot);
}

/* One block of a deque. */
typedef struct {
    Address block, items;
    size_t count, left; /* the items in this block, and those in later ones */
} DequePart;

static inline DequePart deque_part(Address block, size_t first_index, size_t length)
{
    size_t count = MIN(length, DEQUE_BLOCK_ITEMS - first_index);
    return (DequePart){block, block + offsetof(DequeBlock, items) + first_index * WORD_BYTES, count, length - count};
}

static inline DequePart first_deque_part(const Target *target, Address deque)
{
    size_t first_index = MEMBER(target, deque, Deque, first_index) % DEQUE_BLOCK_ITEMS;
    return deque_part(MEMBER(target, deque, Deque, first), first_index, size_of(target, deque));
}

/* The cache may be older than the last two blocks of a running process's deque, or than the link between them. */
static inline DequePart next_deque_part(const Target *target, DequePart part)
{
    if (!part.left)
        return (DequePart){0};
    if (!MEMBER(target, part.block, DequeBlock, right))
        memory_forget(&target->memory, part.block, sizeof(DequeBlock));
    Address next = MEMBER(target, part.block, DequeBlock, right);
    if (next && !(word_at(target, next, 0) == part.block && part.left > 2 * DEQUE_BLOCK_ITEMS))
        memory_forget(&target->memory, next, sizeof(DequeBlock));
    return deque_part(next, 0, part.left);
}

#define EACH_DEQUE_PART(part, target, deque) \
    for (DequePart part = first_deque_part(target, deque); part.block; part = next_deque_part(target, part))

/* Loop over the addresses of the MemberDefinitions of one type, without those of its bases. */
#define EACH_MEMBER(member, target, of)                                                            \
    for (Address member = WORD(target, of, type.members); member && MEMBER(target, member, MemberDefinition, name); \
         member += sizeof(MemberDefinition))

/* Return the object that a member refers to, or 0 if it is empty or is not a reference. */
static inline Address member_value(const Target *target, Address object, Address member)
{
    int kind = memory_int(&target->memory, member + offsetof(MemberDefinition, kind));
    int64_t offset = (int64_t)MEMBER(target, member, MemberDefinition, offset);
    bool is_reference = (kind == MEMBER_IS_OBJECT || kind == MEMBER_IS_REQUIRED_OBJECT) && offset > 0;
    return is_reference ? memory_word(&target->memory, object + (Address)offset) : 0;
}

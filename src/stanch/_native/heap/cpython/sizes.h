/* Measure the memory that an object takes, without calling its __sizeof__.
 *
 * For a buffer that over-allocates, only the part in use counts. The rest is mostly not resident, and counting
 * it would turn steady growth into a staircase. */
#pragma once

#include "heap/cpython/type_info.h"
#include "heap/native/ledger.h"

/* Return the size of the object's own block, including the collector's header. */
size_t object_size(const Target *target, Address object, const TypeInfo *info);

/* Charge the object's own block to `owner`, and also the buffers that only this object owns. */
void charge_object(Ledger *ledger, Owner owner, Address object, const TypeInfo *info);

void charge_values(Ledger *ledger, Owner owner, Address values, Address keys);

/* Return the most entries that a deque or an lru_cache will keep, or 0 if the object declares no limit. */
static inline size_t declared_cap(const Target *target, Address object, const TypeInfo *info)
{
    int64_t cap = info->reader == READ_DEQUE       ? (int64_t)MEMBER(target, object, Deque, maxlen)
                  : info->reader == READ_LRU_CACHE ? (int64_t)MEMBER(target, object, LruCache, maxsize)
                                                   : 0;
    return cap > 0 ? (size_t)cap : 0;
}

#include "common/frame_history.h"

#include "common/hash.h"
#include "common/pages.h"

#include <sys/mman.h>
#include <sys/syscall.h>

void frame_history_renew(FrameHistory **history)
{
    size_t size = sizeof **history;
    void *fresh = (void *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1L, 0L);
    if (fresh != MAP_FAILED) {
        pages_free(*history, size);
        *history = fresh;
    }
}

uint32_t frame_history_since(FrameHistory *history, Address code, uint32_t now)
{
    typedef __typeof__(*history->slots) Slot;
    size_t home = mix(0, address_key(code));
    Slot *vacant = NULL;
    for (size_t step = 0; step < 8; step++) {
        Slot *slot = &history->slots[(home + step) % HISTORY_SLOTS];
        bool is_current = slot->code && slot->last + 1 >= now;
        if (is_current && slot->code == code) {
            slot->last = now;
            return slot->since;
        }
        vacant = vacant || is_current ? vacant : slot;
    }
    if (vacant)
        *vacant = (Slot){code, now, now};
    return now;
}

#include "common/frame_history.h"

#include "common/hash.h"
#include "common/pages.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#define HISTORY_SLOTS 4096

typedef struct {
    PyCodeObject *code;
    uint32_t since, last; /* numbers of checkpoints */
} History;

static History *histories;

bool frames_init(void)
{
    size_t size = HISTORY_SLOTS * sizeof(History);
    void *fresh = (void *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1L, 0L);
    if (fresh != MAP_FAILED) {
        pages_free(histories, size);
        histories = fresh;
    }
    return histories;
}

uint32_t frame_history_since(PyCodeObject *code, uint32_t now)
{
    size_t home = mix(0, address_key(code));
    History *vacant = NULL;
    for (size_t step = 0; step < 8; step++) {
        History *slot = &histories[(home + step) % HISTORY_SLOTS];
        bool is_current = slot->code && slot->last + 1 >= now;
        if (is_current && slot->code == code) {
            slot->last = now;
            return slot->since;
        }
        vacant = vacant || is_current ? vacant : slot;
    }
    if (vacant)
        *vacant = (History){code, now, now};
    return now;
}

#include "target/target.h"

bool target_choose_layout(Target *target)
{
    uint64_t version = memory_word(&target->memory, target->symbols.version);
    const Layout *found = NULL;
    for (const Layout *each = LAYOUTS; each->version; each++)
        if (each->version >> 16 == version >> 16 && (!found || each->version <= version))
            found = each;
    if (found)
        target->layout = *found;
    return found;
}

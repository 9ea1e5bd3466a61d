#include "target/frames.h"

/* The kinds of entry in a line table, which CPython's InternalDocs/code_objects.md describes. Those below
 * ONE_LINE stay on their line. */
enum { ONE_LINE = 10, NO_COLUMNS = 13, NO_LINE = 15 };

size_t frame_slots_in_use(const Target *target, Address frame)
{
    Address slots = frame + target->layout.frame.slots;
    int64_t count = is_at_least(target, 14) ? (int64_t)(WORD(target, frame, frame.stack_top) - slots) / WORD_BYTES
                                            : INT(target, frame, frame.stack_top);
    return (size_t)count <= frame_slot_limit(target, frame_code(target, frame)) ? (size_t)count : 0;
}

bool frame_is_running(const Target *target, Address frame)
{
    uint8_t owner = BYTE(target, frame, frame.owner);
    if (owner == OWNED_BY_GENERATOR)
        return generator_state(target, frame_generator(target, frame)) == (int)target->layout.generator.executing;
    return owner == OWNED_BY_THREAD;
}

Address frame_awaited(const Target *target, Address frame)
{
    Address code = frame_code(target, frame);
    if (!IS_EXACTLY(target, code, code) || frame_is_running(target, frame))
        return 0;
    size_t below_top = is_at_least(target, 15) ? 2 : 1, used = frame_slots_in_use(target, frame);
    if (used < (uint32_t)INT(target, code, code.variable_count) + below_top)
        return 0;
    Address inner = frame_slot(target, frame, used - below_top);
    return is_generator(target, inner) && generator_frame(target, inner) ? inner : 0;
}

/* Read a signed number that is stored six bits to a byte, with the sign in its lowest bit. */
static int64_t signed_number(const Target *target, Address at)
{
    uint64_t value = 0;
    uint8_t byte = 64;
    for (int shift = 0; byte & 64 && shift < 36; shift += 6) {
        byte = memory_byte(&target->memory, at++);
        value |= (uint64_t)(byte & 63) << shift;
    }
    return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

int code_line(const Target *target, Address code, int instruction)
{
    Address table = WORD(target, code, code.line_table), at = table + target->layout.bytes.data;
    int first_line = INT(target, code, code.first_line);
    int64_t line = first_line, covered = 0;
    for (size_t left = size_of(target, table); left && instruction >= 0; left--, at++) {
        uint8_t head = memory_byte(&target->memory, at);
        if (!(head & 128))
            continue; /* only the first byte of an entry has this bit */
        int kind = head >> 3 & 15;
        if (kind >= ONE_LINE && kind != NO_LINE)
            line += kind >= NO_COLUMNS ? signed_number(target, at + 1) : kind - ONE_LINE;
        if ((covered += (head & 7) + 1) > instruction)
            return kind != NO_LINE && line > 0 && line <= INT_MAX ? (int)line : MAX(first_line, 1);
    }
    return MAX(first_line, 1);
}

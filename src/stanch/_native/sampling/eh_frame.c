#include "sampling/eh_frame.h"

/* DWARF's numbers for registers, for the encodings of pointers, and for call frame instructions. */
enum { RBP = 6, RSP = 7, RETURN_ADDRESS = 16 };
enum { UDATA4 = 0x03, SDATA4 = 0x0b, PC_RELATIVE = 0x10, DATA_RELATIVE = 0x30 };
enum {
    NOP = 0x00, ADVANCE_1 = 0x02, ADVANCE_2, ADVANCE_4, OFFSET_EXTENDED, RESTORE_EXTENDED, UNDEFINED, SAME_VALUE,
    REGISTER, REMEMBER_STATE, RESTORE_STATE, DEF_CFA, DEF_CFA_REGISTER, DEF_CFA_OFFSET, DEF_CFA_EXPRESSION,
    EXPRESSION, OFFSET_EXTENDED_SIGNED, ARGUMENTS_SIZE = 0x2e, ADVANCE = 0x40, OFFSET = 0x80, RESTORE = 0xc0,
};

#define DATA_ALIGNMENT (-WORD_BYTES)
#define REMEMBERED_LIMIT 4
#define NO_REGISTER UINT8_MAX

/* A read past `end` gives zeros and sets `has_failed`. */
typedef struct {
    Address at, end;
    bool has_failed;
} Cursor;

typedef struct {
    uint64_t cfa_offset;
    int16_t rbp_offset;
    uint8_t cfa_register;
    bool has_return_address;
} Row;

static void skip(Cursor *cursor, uint64_t size)
{
    cursor->has_failed |= size > cursor->end - cursor->at;
    cursor->at = cursor->has_failed ? cursor->end : cursor->at + size;
}

SEARCHES_MEMORY static uint64_t read_fixed(Cursor *cursor, size_t size)
{
    const uint8_t *bytes = (const uint8_t *)cursor->at;
    uint64_t value = 0;
    skip(cursor, size);
    while (size && !cursor->has_failed)
        value = value << 8 | bytes[--size];
    return value;
}

static uint64_t read_leb128(Cursor *cursor, bool is_signed)
{
    uint64_t value = 0, byte;
    unsigned shift = 0;
    do {
        byte = read_fixed(cursor, 1);
        value |= (byte & 0x7f) << shift;
        shift += 7;
    } while (byte & 0x80 && shift < 63);
    cursor->has_failed |= byte >> 7;
    return is_signed && byte & 0x40 ? value | UINT64_MAX << shift : value;
}

static uint64_t read_unsigned(Cursor *cursor)
{
    return read_leb128(cursor, false);
}

static Address read_offset_from(Cursor *cursor, Address base)
{
    return base + (Address)(int32_t)read_fixed(cursor, 4);
}

static Cursor cursor_at(const UnwindTables *tables, Address at)
{
    bool is_inside = at >= tables->start && at < tables->end;
    return (Cursor){at, is_inside ? tables->end : at, !is_inside};
}

/* Return a cursor over the body of the CIE or FDE at `at`. */
static Cursor open_entry(const UnwindTables *tables, Address at)
{
    Cursor rest = cursor_at(tables, at);
    uint64_t size = read_fixed(&rest, 4);
    Address body = rest.at;
    skip(&rest, size);
    return (Cursor){body, rest.at, rest.has_failed};
}

/* Search the sorted table of .eh_frame_hdr for the last FDE that starts at or before `pc`. Returns 0 if none does. */
static Address find_entry(const UnwindTables *tables, Address pc)
{
    Cursor header = cursor_at(tables, tables->header);
    if (read_fixed(&header, 4) != (1 | (PC_RELATIVE | SDATA4) << 8 | UDATA4 << 16 | (DATA_RELATIVE | SDATA4) << 24))
        return 0;
    skip(&header, 4);
    size_t low = 0, high = read_fixed(&header, 4);
    Address entry = 0;
    while (low < high) {
        size_t middle = (low + high) / 2;
        Cursor pair = cursor_at(tables, header.at + 8 * middle);
        if (read_offset_from(&pair, tables->header) <= pc) {
            entry = read_offset_from(&pair, tables->header);
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return entry;
}

/* Move past the head of a CIE, to its instructions. Returns false for any but the usual kind, and so for that of
 * a signal frame. */
static bool skip_common_head(Cursor *common)
{
    if (read_fixed(common, 4) != 0 || read_fixed(common, 1) != 1 || read_fixed(common, 1) != 'z')
        return false;
    uint64_t letter, last = 0;
    for (; (letter = read_fixed(common, 1)); last = letter)
        if (letter != 'P' && letter != 'L' && letter != 'R')
            return false;
    if (last != 'R' || read_unsigned(common) != 1 || (int64_t)read_leb128(common, true) != DATA_ALIGNMENT ||
        read_fixed(common, 1) != RETURN_ADDRESS)
        return false;
    /* The data of 'R' comes last, and says how the FDE's addresses are encoded. */
    skip(common, read_unsigned(common) - 1);
    return read_fixed(common, 1) == (PC_RELATIVE | SDATA4);
}

/* Note that a register is saved `slots` words below the CFA. 0 stands for any place that is not understood. */
static void save_register(Row *row, uint64_t number, uint64_t slots)
{
    bool is_in_frame = slots > 1 && slots < INT16_MAX / WORD_BYTES;
    if (number == RBP)
        row->rbp_offset = is_in_frame ? (int16_t)((int)slots * DATA_ALIGNMENT) : RBP_LOST;
    else if (number == RETURN_ADDRESS)
        row->has_return_address = slots == 1;
    else if (number == RSP) /* The function switches stacks. */
        row->has_return_address = false;
}

static void restore_register(Row *row, uint64_t number, const Row *initial)
{
    if (number == RBP)
        row->rbp_offset = initial->rbp_offset;
    else if (number == RETURN_ADDRESS)
        row->has_return_address = initial->has_return_address;
}

/* Apply an instruction that changes one rule of `row`. Returns false if it is not understood. */
static bool change_rule(Cursor *code, unsigned operation, Row *row, const Row *initial)
{
    uint64_t number = operation & 0x3f;
    switch (operation >= OFFSET ? operation & 0xc0 : operation) {
    case NOP:
        return true;
    case OFFSET:
        save_register(row, number, read_unsigned(code));
        return true;
    case OFFSET_EXTENDED:
    case OFFSET_EXTENDED_SIGNED:
        number = read_unsigned(code);
        save_register(row, number, read_leb128(code, operation == OFFSET_EXTENDED_SIGNED));
        return true;
    case RESTORE:
        restore_register(row, number, initial);
        return true;
    case RESTORE_EXTENDED:
        restore_register(row, read_unsigned(code), initial);
        return true;
    case SAME_VALUE:
        restore_register(row, read_unsigned(code), &(Row){.rbp_offset = RBP_UNCHANGED});
        return true;
    case UNDEFINED:
        save_register(row, read_unsigned(code), 0);
        return true;
    case REGISTER:
        save_register(row, read_unsigned(code), 0);
        read_unsigned(code);
        return true;
    case EXPRESSION:
        save_register(row, read_unsigned(code), 0);
        skip(code, read_unsigned(code));
        return true;
    case DEF_CFA:
    case DEF_CFA_REGISTER:
        number = read_unsigned(code);
        row->cfa_register = (uint8_t)MIN(number, NO_REGISTER);
        if (operation == DEF_CFA)
            row->cfa_offset = read_unsigned(code);
        return true;
    case DEF_CFA_OFFSET:
        row->cfa_offset = read_unsigned(code);
        return true;
    case DEF_CFA_EXPRESSION:
        row->cfa_register = NO_REGISTER;
        skip(code, read_unsigned(code));
        return true;
    case ARGUMENTS_SIZE:
        read_unsigned(code);
        return true;
    default:
        return false;
    }
}

/* Run instructions until `row` holds the rules for the code `distance` bytes into the function. */
static bool run_instructions(Cursor code, uint64_t distance, Row *row)
{
    Row initial = *row, remembered[REMEMBERED_LIMIT];
    size_t depth = 0;
    for (uint64_t reached = 0; reached <= distance && code.at < code.end;) {
        unsigned operation = (unsigned)read_fixed(&code, 1);
        if ((operation & 0xc0) == ADVANCE)
            reached += operation & 0x3f;
        else if (operation >= ADVANCE_1 && operation <= ADVANCE_4)
            reached += read_fixed(&code, 1u << (operation - ADVANCE_1));
        else if (operation == REMEMBER_STATE && depth < REMEMBERED_LIMIT)
            remembered[depth++] = *row;
        else if (operation == RESTORE_STATE && depth)
            *row = remembered[--depth];
        else if (!change_rule(&code, operation, row, &initial))
            return false;
    }
    return !code.has_failed;
}

bool eh_frame_describe(const UnwindTables *tables, Address pc, FrameDescription *found)
{
    Address entry = find_entry(tables, pc);
    Cursor own = open_entry(tables, entry);
    Address body = own.at;
    Cursor common = open_entry(tables, body - read_fixed(&own, 4));
    if (own.has_failed || !skip_common_head(&common))
        return false;
    Address function = read_offset_from(&own, own.at);
    uint64_t size = read_fixed(&own, 4);
    skip(&own, read_unsigned(&own));
    if (own.has_failed || pc - function >= size)
        return false;
    *found = (FrameDescription){function, entry, own.end - entry, {0, 0, NO_BASE}};
    Row row = {.cfa_register = NO_REGISTER, .rbp_offset = RBP_UNCHANGED};
    if (run_instructions(common, 0, &row) && run_instructions(own, pc - function, &row) && row.has_return_address &&
        row.cfa_offset <= INT32_MAX && (row.cfa_register == RSP || row.cfa_register == RBP))
        found->rule =
            (FrameRule){(int32_t)row.cfa_offset, row.rbp_offset, row.cfa_register == RSP ? FROM_RSP : FROM_RBP};
    return true;
}

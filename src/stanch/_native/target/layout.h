/* Where one release of CPython keeps the fields that stanch reads. The table is chosen at run time, so one build
 * of stanch reads every release. A field is an offset in bytes unless its name says otherwise, and is 0 in a
 * release that lacks it. scripts/print_layout.c says which of CPython's fields each one stands for. */
#pragma once

#include "common/base.h"

typedef struct {
    uint32_t version; /* the first release that the table describes, in the form of PY_VERSION_HEX */

    struct {
        uint32_t name, basic_size, item_size, flags, doc, traverse, weak_list_offset, members, base, dict;
        uint32_t descriptor_get, dict_offset, bases, mro, subclasses;
    } type;
    struct { uint32_t name, slots, qualname, keys, module; } heap_type;
    struct { uint32_t preheader, static_builtin, inline_values; } flags; /* masks for tp_flags */

    struct {
        uint32_t length, hash, state, utf8, utf8_length, data, ascii_size, compact_size;
        uint32_t interned_bits, compact_bit, ascii_bit, kind_shift; /* within `state` */
    } str;
    struct { uint32_t data; } bytes;
    struct { uint32_t items; } tuple, list;
    struct { uint32_t used, keys, values; } dict;
    struct { uint32_t log2_size, log2_index_bytes, kind, usable, entry_count, indices; } keys;
    struct { uint32_t items, embedded, valid; } values;
    struct { uint32_t used, mask, table, small_table; } set;
    struct { uint32_t block; } bytearray;
    struct { uint32_t buffer, kind, position, size; } writer;

    struct { uint32_t value; } cell;
    struct { uint32_t function; } method;
    struct { uint32_t definition; } builtin;
    struct { uint32_t dict; } module;
    struct { uint32_t referent, callback; } weakref;
    struct { uint32_t next, frame, instruction; } traceback;
    struct { uint32_t args, traceback, context, cause; } exception;
    struct { uint32_t variables, variable_name; } context;
    struct { uint32_t root, count; } hamt;

    struct { uint32_t globals, code, defaults, keyword_defaults, closure, doc, annotations; } function;
    struct {
        uint32_t constants, names, exception_table, flags, argument_count, keyword_only_count, stack_size;
        uint32_t first_line, variable_count, free_count, variable_names, variable_kinds, file, name, qualname;
        uint32_t line_table, first_traceable, instructions;
    } code;
    struct {
        uint32_t code, instruction, function, stack_top, globals, locals, object, previous, owner, slots, size;
    } frame;
    struct { uint32_t back, frame; } frame_object;
    struct { uint32_t state, frame, executing; } generator; /* `executing` is the last state that has a frame */

    struct {
        uint32_t previous, next, interpreter, frame, c_frame_frame, id, dict, context, exception, trace, profile;
        uint32_t chunk, chunk_top;
    } thread;
    struct { uint32_t previous, size, data; } chunk;

    /* These move between patch releases and between processors. See Interpreter.layout_matches. */
    struct {
        uint32_t modules, before_fork, after_fork_in_parent, after_fork_in_child, atexit_callbacks, atexit_count;
        uint32_t free_keys, audit_hooks, size;
    } interpreter;

    /* A collector without `long_lived_pending` is incremental, and its `long_lived` counts all that it tracks. */
    struct {
        uint32_t enabled, generations, frozen, stats, collecting, garbage, long_lived, long_lived_pending;
    } collector;
    struct { uint32_t threshold, count, size; } generation;
    struct { uint32_t runs, size, young_index, old, old_index, old_size; } stats;
} Layout;

/* In order of version, and ended by a table of zeros. */
extern const Layout LAYOUTS[];

/* These are the same in every release. */
enum { OBJECT_TYPE = 8, OBJECT_SIZE = 16, OBJECT_HEADER_BYTES = 16, GC_HEADER_BYTES = 16 };
enum {
    TYPE_HAS_MANAGED_DICT = 1 << 4,
    TYPE_IS_HEAP_TYPE = 1 << 9,
    TYPE_IS_READY = 1 << 12,
    TYPE_HAS_GC = 1 << 14,
    TYPE_IS_INT = 1 << 24,
    TYPE_IS_STR = 1 << 28,
    TYPE_IS_EXCEPTION = 1 << 30,
};
#define TYPE_IS_METACLASS (1ul << 31)

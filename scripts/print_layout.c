/* Print the fields of target/layout.h for the CPython whose headers this is compiled with. make_layouts.py runs it. */
#define Py_BUILD_CORE_MODULE 1
#include <Python.h>

#include <internal/pycore_context.h>
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_gc.h>
#include <internal/pycore_interp.h>

#define MINOR PY_MINOR_VERSION
#if MINOR >= 14
#include <internal/pycore_genobject.h>
#include <internal/pycore_interpframe.h>
#endif
#if MINOR >= 12
#include <internal/pycore_moduleobject.h>
#else
typedef struct {
    PyObject_HEAD
    PyObject *md_dict;
} PyModuleObject;
#endif

#define VALUE(name, value) printf("%s %ld\n", #name, (long)(value))
#define OFFSET(name, Struct, field) VALUE(name, offsetof(Struct, field))

/* Return the bits of a str's `state` that a bit field covers. */
#define STATE_BITS(field)                                                                          \
    ({                                                                                             \
        PyASCIIObject string = {0};                                                                \
        uint32_t bits;                                                                             \
        string.state.field--;                                                                      \
        memcpy(&bits, &string.state, sizeof bits);                                                 \
        bits;                                                                                      \
    })

static void print_types(void)
{
    OFFSET(type.name, PyTypeObject, tp_name);
    OFFSET(type.basic_size, PyTypeObject, tp_basicsize);
    OFFSET(type.item_size, PyTypeObject, tp_itemsize);
    OFFSET(type.flags, PyTypeObject, tp_flags);
    OFFSET(type.doc, PyTypeObject, tp_doc);
    OFFSET(type.traverse, PyTypeObject, tp_traverse);
    OFFSET(type.weak_list_offset, PyTypeObject, tp_weaklistoffset);
    OFFSET(type.members, PyTypeObject, tp_members);
    OFFSET(type.base, PyTypeObject, tp_base);
    OFFSET(type.dict, PyTypeObject, tp_dict);
    OFFSET(type.descriptor_get, PyTypeObject, tp_descr_get);
    OFFSET(type.dict_offset, PyTypeObject, tp_dictoffset);
    OFFSET(type.bases, PyTypeObject, tp_bases);
    OFFSET(type.mro, PyTypeObject, tp_mro);
    OFFSET(type.subclasses, PyTypeObject, tp_subclasses);
    OFFSET(heap_type.name, PyHeapTypeObject, ht_name);
    OFFSET(heap_type.slots, PyHeapTypeObject, ht_slots);
    OFFSET(heap_type.qualname, PyHeapTypeObject, ht_qualname);
    OFFSET(heap_type.keys, PyHeapTypeObject, ht_cached_keys);
    OFFSET(heap_type.module, PyHeapTypeObject, ht_module);
#if MINOR >= 12
    VALUE(flags.preheader, Py_TPFLAGS_MANAGED_DICT | Py_TPFLAGS_MANAGED_WEAKREF);
    VALUE(flags.static_builtin, _Py_TPFLAGS_STATIC_BUILTIN);
#else
    VALUE(flags.preheader, Py_TPFLAGS_MANAGED_DICT);
#endif
#if MINOR >= 13
    VALUE(flags.inline_values, Py_TPFLAGS_INLINE_VALUES);
#endif
}

static void print_containers(void)
{
    OFFSET(str.length, PyASCIIObject, length);
    OFFSET(str.hash, PyASCIIObject, hash);
    OFFSET(str.state, PyASCIIObject, state);
    OFFSET(str.utf8, PyCompactUnicodeObject, utf8);
    OFFSET(str.utf8_length, PyCompactUnicodeObject, utf8_length);
    OFFSET(str.data, PyUnicodeObject, data);
    VALUE(str.ascii_size, sizeof(PyASCIIObject));
    VALUE(str.compact_size, sizeof(PyCompactUnicodeObject));
    VALUE(str.interned_bits, STATE_BITS(interned));
    VALUE(str.compact_bit, STATE_BITS(compact));
    VALUE(str.ascii_bit, STATE_BITS(ascii));
    VALUE(str.kind_shift, __builtin_ctz(STATE_BITS(kind)));
    OFFSET(tuple.items, PyTupleObject, ob_item);
    OFFSET(list.items, PyListObject, ob_item);
    OFFSET(dict.used, PyDictObject, ma_used);
    OFFSET(dict.keys, PyDictObject, ma_keys);
    OFFSET(dict.values, PyDictObject, ma_values);
    OFFSET(keys.log2_size, PyDictKeysObject, dk_log2_size);
    OFFSET(keys.log2_index_bytes, PyDictKeysObject, dk_log2_index_bytes);
    OFFSET(keys.kind, PyDictKeysObject, dk_kind);
    OFFSET(keys.usable, PyDictKeysObject, dk_usable);
    OFFSET(keys.entry_count, PyDictKeysObject, dk_nentries);
    OFFSET(keys.indices, PyDictKeysObject, dk_indices);
    OFFSET(values.items, PyDictValues, values);
#if MINOR >= 13
    OFFSET(values.embedded, PyDictValues, embedded);
    OFFSET(values.valid, PyDictValues, valid);
#endif
    OFFSET(set.used, PySetObject, used);
    OFFSET(set.mask, PySetObject, mask);
    OFFSET(set.table, PySetObject, table);
    OFFSET(set.small_table, PySetObject, smalltable);
#if MINOR >= 15
    OFFSET(bytearray.block, PyByteArrayObject, ob_bytes_object);
#else
    OFFSET(bytearray.block, PyByteArrayObject, ob_bytes);
#endif
#if MINOR >= 12
    OFFSET(writer.buffer, _PyUnicodeWriter, buffer);
    OFFSET(writer.kind, _PyUnicodeWriter, kind);
    OFFSET(writer.position, _PyUnicodeWriter, pos);
    VALUE(writer.size, sizeof(_PyUnicodeWriter));
#endif
}

static void print_other_objects(void)
{
    OFFSET(cell.value, PyCellObject, ob_ref);
    OFFSET(method.function, PyMethodObject, im_func);
    OFFSET(builtin.definition, PyCFunctionObject, m_ml);
    OFFSET(module.dict, PyModuleObject, md_dict);
    OFFSET(weakref.referent, PyWeakReference, wr_object);
    OFFSET(weakref.callback, PyWeakReference, wr_callback);
    OFFSET(traceback.next, PyTracebackObject, tb_next);
    OFFSET(traceback.frame, PyTracebackObject, tb_frame);
    OFFSET(traceback.instruction, PyTracebackObject, tb_lasti);
    OFFSET(exception.args, PyBaseExceptionObject, args);
    OFFSET(exception.traceback, PyBaseExceptionObject, traceback);
    OFFSET(exception.context, PyBaseExceptionObject, context);
    OFFSET(exception.cause, PyBaseExceptionObject, cause);
    OFFSET(context.variables, PyContext, ctx_vars);
    OFFSET(context.variable_name, PyContextVar, var_name);
    OFFSET(hamt.root, PyHamtObject, h_root);
    OFFSET(hamt.count, PyHamtObject, h_count);
}

static void print_code(void)
{
    OFFSET(function.globals, PyFunctionObject, func_globals);
    OFFSET(function.code, PyFunctionObject, func_code);
    OFFSET(function.defaults, PyFunctionObject, func_defaults);
    OFFSET(function.keyword_defaults, PyFunctionObject, func_kwdefaults);
    OFFSET(function.closure, PyFunctionObject, func_closure);
    OFFSET(function.doc, PyFunctionObject, func_doc);
    OFFSET(function.annotations, PyFunctionObject, func_annotations);
    OFFSET(code.constants, PyCodeObject, co_consts);
    OFFSET(code.names, PyCodeObject, co_names);
    OFFSET(code.exception_table, PyCodeObject, co_exceptiontable);
    OFFSET(code.flags, PyCodeObject, co_flags);
    OFFSET(code.argument_count, PyCodeObject, co_argcount);
    OFFSET(code.keyword_only_count, PyCodeObject, co_kwonlyargcount);
    OFFSET(code.stack_size, PyCodeObject, co_stacksize);
    OFFSET(code.first_line, PyCodeObject, co_firstlineno);
    OFFSET(code.variable_count, PyCodeObject, co_nlocalsplus);
    OFFSET(code.free_count, PyCodeObject, co_nfreevars);
    OFFSET(code.variable_names, PyCodeObject, co_localsplusnames);
    OFFSET(code.variable_kinds, PyCodeObject, co_localspluskinds);
    OFFSET(code.file, PyCodeObject, co_filename);
    OFFSET(code.name, PyCodeObject, co_name);
    OFFSET(code.qualname, PyCodeObject, co_qualname);
    OFFSET(code.line_table, PyCodeObject, co_linetable);
    OFFSET(code.first_traceable, PyCodeObject, _co_firsttraceable);
    OFFSET(code.instructions, PyCodeObject, co_code_adaptive);
    OFFSET(bytes.data, PyBytesObject, ob_sval);
}

static void print_frames(void)
{
#if MINOR >= 13
    OFFSET(frame.code, _PyInterpreterFrame, f_executable);
    OFFSET(frame.instruction, _PyInterpreterFrame, instr_ptr);
#else
    OFFSET(frame.code, _PyInterpreterFrame, f_code);
    OFFSET(frame.instruction, _PyInterpreterFrame, prev_instr);
#endif
#if MINOR >= 12
    OFFSET(frame.function, _PyInterpreterFrame, f_funcobj);
#else
    OFFSET(frame.function, _PyInterpreterFrame, f_func);
#endif
#if MINOR >= 14
    OFFSET(frame.stack_top, _PyInterpreterFrame, stackpointer);
#else
    OFFSET(frame.stack_top, _PyInterpreterFrame, stacktop);
#endif
    OFFSET(frame.globals, _PyInterpreterFrame, f_globals);
    OFFSET(frame.locals, _PyInterpreterFrame, f_locals);
    OFFSET(frame.object, _PyInterpreterFrame, frame_obj);
    OFFSET(frame.previous, _PyInterpreterFrame, previous);
    OFFSET(frame.owner, _PyInterpreterFrame, owner);
    OFFSET(frame.slots, _PyInterpreterFrame, localsplus);
    VALUE(frame.size, sizeof(_PyInterpreterFrame));
    OFFSET(frame_object.back, PyFrameObject, f_back);
    OFFSET(frame_object.frame, PyFrameObject, f_frame);
    OFFSET(generator.state, PyGenObject, gi_frame_state);
    OFFSET(generator.frame, PyGenObject, gi_iframe);
    VALUE(generator.executing, FRAME_EXECUTING);
}

static void print_threads(void)
{
    OFFSET(thread.previous, PyThreadState, prev);
    OFFSET(thread.next, PyThreadState, next);
    OFFSET(thread.interpreter, PyThreadState, interp);
#if MINOR >= 13
    OFFSET(thread.frame, PyThreadState, current_frame);
#else
    OFFSET(thread.frame, PyThreadState, cframe);
    OFFSET(thread.c_frame_frame, _PyCFrame, current_frame);
#endif
    OFFSET(thread.id, PyThreadState, thread_id);
    OFFSET(thread.dict, PyThreadState, dict);
    OFFSET(thread.context, PyThreadState, context);
    OFFSET(thread.exception, PyThreadState, exc_state.exc_value);
    OFFSET(thread.trace, PyThreadState, c_traceobj);
    OFFSET(thread.profile, PyThreadState, c_profileobj);
    OFFSET(thread.chunk, PyThreadState, datastack_chunk);
    OFFSET(thread.chunk_top, PyThreadState, datastack_top);
    OFFSET(chunk.previous, _PyStackChunk, previous);
    OFFSET(chunk.size, _PyStackChunk, size);
    OFFSET(chunk.data, _PyStackChunk, data);
}

static void print_interpreter(void)
{
#if MINOR >= 12
    OFFSET(interpreter.modules, PyInterpreterState, imports.modules);
#else
    OFFSET(interpreter.modules, PyInterpreterState, modules);
#endif
    OFFSET(interpreter.before_fork, PyInterpreterState, before_forkers);
    OFFSET(interpreter.after_fork_in_parent, PyInterpreterState, after_forkers_parent);
    OFFSET(interpreter.after_fork_in_child, PyInterpreterState, after_forkers_child);
    OFFSET(interpreter.atexit_callbacks, PyInterpreterState, atexit.callbacks);
#if MINOR < 14
    OFFSET(interpreter.atexit_count, PyInterpreterState, atexit.ncallbacks);
#else
    OFFSET(interpreter.free_keys, PyInterpreterState, object_state.freelists.dictkeys.freelist);
#endif
    OFFSET(interpreter.audit_hooks, PyInterpreterState, audit_hooks);
    VALUE(interpreter.size, sizeof(PyInterpreterState) / 1024 * 1024);
}

static void print_collector(void)
{
    typedef struct _gc_runtime_state Collector;
    OFFSET(collector.enabled, Collector, enabled);
    OFFSET(collector.frozen, Collector, permanent_generation);
    OFFSET(collector.stats, Collector, generation_stats);
    OFFSET(collector.collecting, Collector, collecting);
    OFFSET(collector.garbage, Collector, garbage);
#if MINOR == 14 && PY_MICRO_VERSION < 5
    /* These releases collect incrementally. Their young generation is followed by two halves of the old one. */
    OFFSET(collector.generations, Collector, young);
    OFFSET(collector.long_lived, Collector, heap_size);
#else
    OFFSET(collector.generations, Collector, generations);
    OFFSET(collector.long_lived, Collector, long_lived_total);
    OFFSET(collector.long_lived_pending, Collector, long_lived_pending);
#endif
    OFFSET(generation.threshold, struct gc_generation, threshold);
    OFFSET(generation.count, struct gc_generation, count);
    VALUE(generation.size, sizeof(struct gc_generation));
    OFFSET(stats.runs, struct gc_generation_stats, collections);
    VALUE(stats.size, sizeof(struct gc_generation_stats));
#if MINOR >= 15
    OFFSET(stats.young_index, struct gc_young_stats_buffer, index);
    OFFSET(stats.old, struct gc_stats, old);
    OFFSET(stats.old_index, struct gc_old_stats_buffer, index);
    VALUE(stats.old_size, sizeof(struct gc_old_stats_buffer));
#endif
}

int main(void)
{
    VALUE(version, PY_VERSION_HEX >> 8 << 8);
    print_types();
    print_containers();
    print_other_objects();
    print_code();
    print_frames();
    print_threads();
    print_interpreter();
    print_collector();
}

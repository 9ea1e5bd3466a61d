#include "heap/cpython/type_info.h"

#include "common/text.h"
#include "heap/names.h"
#include "heap/native/tensors.h"
#include "heap/tables.h"
#include "probe/interpreter.h"

#define NAME_BYTES (64u << 20)
#define NAME_ARENA_BYTES (2u << 20)

static SCRATCH Buffer shapes, infos;
static SCRATCH Map shape_by_hash, info_by_type, module_by_dict, module_by_name;
static SCRATCH char *name_arena; /* shapes point into this memory, so it cannot be a Buffer, which moves */
static SCRATCH size_t name_used, name_arenas;

/* C types that are recognised by name. A nonzero size must equal the type's tp_basicsize, which confirms that
 * the struct in heap/cpython/layouts.h matches. */
static const struct {
    const char *name;
    size_t size;
    Reader reader;
    Family family;
} NAMED_C_TYPES[] = {
    {"collections.deque", sizeof(Deque), READ_DEQUE, FAMILY_CONTAINER},
    {"collections.OrderedDict", sizeof(OrderedDict), READ_ORDERED_DICT, FAMILY_CONTAINER},
    {"functools._lru_cache_wrapper", sizeof(LruCache), READ_LRU_CACHE, FAMILY_LRU_CACHE},
    {"array.array", sizeof(Array), READ_ARRAY, FAMILY_TEXT},
    {"_io.BytesIO", sizeof(BytesIO), READ_BYTES_IO, FAMILY_TEXT},
    {"_io.StringIO", 0, READ_STRING_IO, FAMILY_TEXT},
    {"_thread._local", 0, READ_THREAD_LOCAL, FAMILY_OTHER},
    {"_queue.SimpleQueue", 0, READ_OPAQUE, FAMILY_CONTAINER},
    {"_asyncio.Task", 0, READ_OPAQUE, FAMILY_TASK},
    {"_socket.socket", 0, READ_FD_OWNER, FAMILY_OTHER},
    {"_io.FileIO", 0, READ_FD_OWNER, FAMILY_OTHER},
    {"numpy.ndarray", 0, READ_NUMPY_ARRAY, FAMILY_TENSOR},
    {"torch._C.TensorBase", 0, READ_TORCH_TENSOR, FAMILY_TENSOR},
    {"torch._C._TensorBase", 0, READ_TORCH_TENSOR, FAMILY_TENSOR},
    {"_abc._abc_data", 0, READ_OPAQUE, FAMILY_WEAK_CONTAINER},
};

static const struct {
    const char *module, *name;
    Family family;
} NAMED_CLASSES[] = {
    {"threading", "Thread", FAMILY_THREAD},
    {"weakref", "WeakKeyDictionary", FAMILY_WEAK_CONTAINER},
    {"weakref", "WeakValueDictionary", FAMILY_WEAK_CONTAINER},
    {"_weakrefset", "WeakSet", FAMILY_WEAK_CONTAINER},
    {"asyncio.events", "AbstractEventLoop", FAMILY_LOOP},
};

static const char *keep_text(const char *text)
{
    if (text >= name_arena && text < name_arena + name_used)
        return text;
    size_t size = strlen(text) + 1;
    if (!name_arena || name_used + size > NAME_ARENA_BYTES) {
        if (name_arenas == NAME_BYTES / NAME_ARENA_BYTES)
            return "";
        name_arena = scratch_new(NAME_ARENA_BYTES);
        name_arenas++;
        name_used = 0;
    }
    name_used += size;
    return memcpy(name_arena + name_used - size, text, size);
}

static uint64_t hash_text(const char *text)
{
    return hash_bytes(text, strlen(text));
}

static ShapeId intern_shape(Family family, const char *module, const char *name, bool is_user)
{
    uint64_t hash = mix(mix(hash_text(module), family), hash_text(name));
    ShapeId id = map_get(&shape_by_hash, hash);
    if (id)
        return id;
    if (COUNT(shapes, Shape) == MAP_VALUE_LIMIT)
        return SHAPE_NONE;
    id = (ShapeId)COUNT(shapes, Shape);
    *PUSH(shapes, Shape) = (Shape){keep_text(module), keep_text(name), family, is_user};
    map_set(&shape_by_hash, hash, id);
    return id;
}

void type_info_init(void)
{
    *PUSH(shapes, Shape) = (Shape){"", "", FAMILY_OTHER, false};
    PUSH(infos, TypeInfo);
}

const Shape *shape_get(ShapeId id)
{
    return &ITEMS(shapes, Shape)[id];
}

ShapeId shape_wildcard(ShapeId shape)
{
    static SCRATCH ShapeId by_family[UINT8_MAX];
    Family family = shape_get(shape)->family;
    if (!by_family[family])
        by_family[family] = intern_shape(family, "", "*", false);
    return by_family[family];
}

ShapeId type_info_add_module(PyObject *name, PyObject *dict, bool is_user)
{
    char text[TEXT_LIMIT];
    text_encode(name, text);
    ShapeId id = intern_shape(FAMILY_MODULE, text, "", is_user);
    map_set(&module_by_dict, address_key(dict), id);
    map_set(&module_by_name, hash_text(text), id);
    return id;
}

static void name_type(PyTypeObject *type, char module[TEXT_LIMIT], char name[TEXT_LIMIT])
{
    if (type->tp_flags & Py_TPFLAGS_HEAPTYPE) {
        text_encode(dict_lookup(type->tp_dict, "__module__"), module);
        text_encode(((PyHeapTypeObject *)type)->ht_qualname, name);
        return;
    }
    const char *full = type->tp_name, *dot = strrchr(full, '.');
    size_t module_size = dot ? Py_MIN((size_t)(dot - full), TEXT_LIMIT - 1) : 0;
    memcpy(module, full, module_size);
    module[module_size] = '\0';
    name[0] = '\0';
    strncat(name, dot ? dot + 1 : full, TEXT_LIMIT - 1);
}

static ShapeId type_shape(PyTypeObject *type, Family family)
{
    char module[TEXT_LIMIT], name[TEXT_LIMIT];
    name_type(type, module, name);
    bool is_user = shape_get(map_get(&module_by_name, hash_text(module)))->is_user;
    return intern_shape(family, module, name, is_user);
}

static Family class_family(PyTypeObject *type, Family otherwise)
{
    PyObject *mro = type->tp_mro;
    for (Py_ssize_t i = 0; mro && i < PyTuple_GET_SIZE(mro); i++) {
        PyTypeObject *ancestor = (PyTypeObject *)PyTuple_GET_ITEM(mro, i);
        for (size_t known = 0; known < Py_ARRAY_LENGTH(NAMED_CLASSES); known++) {
            if (strcmp(ancestor->tp_name, NAMED_CLASSES[known].name) != 0)
                continue;
            PyObject *module = dict_lookup(ancestor->tp_dict, "__module__");
            if (module && text_equals(module, NAMED_CLASSES[known].module))
                return NAMED_CLASSES[known].family;
        }
    }
    return otherwise;
}

static bool inherits(PyTypeObject *type, PyTypeObject *ancestor)
{
    while (type && type != ancestor)
        type = type->tp_base;
    return type;
}

static TypeInfo classify_c_type(PyTypeObject *base)
{
#define AS(how, what) (TypeInfo){.reader = how, .family = what}
    for (PyTypeObject *type = base; type; type = type->tp_base)
        for (size_t i = 0; i < Py_ARRAY_LENGTH(NAMED_C_TYPES); i++)
            if (strcmp(type->tp_name, NAMED_C_TYPES[i].name) == 0 &&
                (!NAMED_C_TYPES[i].size || NAMED_C_TYPES[i].size == (size_t)type->tp_basicsize))
                return AS(NAMED_C_TYPES[i].reader, NAMED_C_TYPES[i].family);
    const struct {
        PyTypeObject *type;
        TypeInfo info;
    } exported[] = {
        {&PyLong_Type, AS(READ_SCALAR, FAMILY_OTHER)},
        {&PyFloat_Type, AS(READ_SCALAR, FAMILY_OTHER)},
        {Py_TYPE(Py_None), AS(READ_SCALAR, FAMILY_OTHER)},
        {&PyUnicode_Type, AS(READ_STR, FAMILY_TEXT)},
        {&PyBytes_Type, AS(READ_BYTES, FAMILY_TEXT)},
        {&PyByteArray_Type, AS(READ_BYTEARRAY, FAMILY_TEXT)},
        {&PyDict_Type, AS(READ_DICT, FAMILY_CONTAINER)},
#if PY_315
        {&PyFrozenDict_Type, AS(READ_DICT, FAMILY_CONTAINER)},
#endif
        {&PyList_Type, AS(READ_LIST, FAMILY_CONTAINER)},
        {&PyTuple_Type, AS(READ_TUPLE, FAMILY_CONTAINER)},
        {&PySet_Type, AS(READ_SET, FAMILY_CONTAINER)},
        {&PyFrozenSet_Type, AS(READ_SET, FAMILY_CONTAINER)},
        {&PyType_Type, AS(READ_CLASS, FAMILY_CLASS)},
        {&PyFunction_Type, AS(READ_FUNCTION, FAMILY_FUNCTION)},
        {&PyMethod_Type, AS(READ_OPAQUE, FAMILY_METHOD)},
        {&PyCode_Type, AS(READ_CODE, FAMILY_OTHER)},
        {&PyFrame_Type, AS(READ_FRAME, FAMILY_FRAME)},
        {&PyGen_Type, AS(READ_GENERATOR, FAMILY_OTHER)},
        {&PyCoro_Type, AS(READ_GENERATOR, FAMILY_OTHER)},
        {&PyAsyncGen_Type, AS(READ_GENERATOR, FAMILY_OTHER)},
        {&PyTraceBack_Type, AS(READ_TRACEBACK, FAMILY_TRACEBACK)},
        {(PyTypeObject *)PyExc_BaseException, AS(READ_EXCEPTION, FAMILY_EXCEPTION)},
        {&PyContext_Type, AS(READ_CONTEXT, FAMILY_OTHER)},
        {&_PyWeakref_RefType, AS(READ_WEAKREF, FAMILY_WEAKREF)},
        {&_PyWeakref_ProxyType, AS(READ_WEAKREF, FAMILY_WEAKREF)},
        {&_PyWeakref_CallableProxyType, AS(READ_WEAKREF, FAMILY_WEAKREF)},
        {&PyModule_Type, AS(READ_MODULE, FAMILY_OTHER)},
    };
    for (size_t i = 0; i < Py_ARRAY_LENGTH(exported); i++)
        if (inherits(base, exported[i].type))
            return exported[i].info;
    return AS(base == &PyBaseObject_Type ? READ_BASE_OBJECT : READ_OPAQUE, FAMILY_OTHER);
#undef AS
}

static TypeInfo describe_type(PyTypeObject *type)
{
    PyTypeObject *base = type;
    bool has_slots = false;
    for (; base->tp_traverse == cpython.class_traverse && base->tp_base; base = base->tp_base)
        has_slots |= (base->tp_flags & Py_TPFLAGS_HEAPTYPE) && Py_SIZE(base) > 0;
    TypeInfo info = classify_c_type(base);
    info.base = base;
    info.has_slots = has_slots;
    info.is_leaf = info.reader <= READ_BYTES && !(type->tp_flags & (Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HEAPTYPE));
    info.preheader = (uint8_t)preheader_size(type);
    info.family = class_family(type, info.family);
    info.shape = type_shape(type, info.family);
    return info;
}

TypeInfo type_info(PyTypeObject *type)
{
    static SCRATCH struct {
        PyTypeObject *type;
        TypeInfo info;
    } recent[1024];
    size_t slot = mix(0, address_key(type)) % Py_ARRAY_LENGTH(recent);
    if (LIKELY(recent[slot].type == type))
        return recent[slot].info;
    uint32_t index = map_get(&info_by_type, address_key(type));
    TypeInfo info = index ? ITEMS(infos, TypeInfo)[index] : describe_type(type);
    if (!index && COUNT(infos, TypeInfo) < MAP_VALUE_LIMIT) {
        map_set(&info_by_type, address_key(type), (uint32_t)COUNT(infos, TypeInfo));
        *PUSH(infos, TypeInfo) = info;
    }
    recent[slot].type = type;
    return recent[slot].info = info;
}

bool is_known_type(const void *address)
{
    return (uintptr_t)address % 8 == 0 && !((uintptr_t)address >> POINTER_WIDTH) &&
           map_get(&info_by_type, address_key(address));
}

static ShapeId code_shape(Family family, PyCodeObject *code, PyObject *globals)
{
    static SCRATCH struct {
        uint64_t key;
        ShapeId id;
    } recent[1024];
    uint64_t key = mix(address_key(code), family);
    size_t slot = key % Py_ARRAY_LENGTH(recent);
    if (recent[slot].key != key) {
        char name[TEXT_LIMIT];
        text_encode(code->co_qualname, name);
        const char *module = shape_get(map_get(&module_by_dict, address_key(globals)))->module;
        recent[slot].id = intern_shape(family, module, name, is_user_code(code));
        recent[slot].key = key;
    }
    return recent[slot].id;
}

ShapeId shape_of_frame(Frame *frame)
{
    return code_shape(FAMILY_FRAME, frame_code(frame), frame->f_globals);
}

static ShapeId function_shape(Family family, PyObject *object)
{
    PyFunctionObject *function = (PyFunctionObject *)object;
    return code_shape(family, (PyCodeObject *)function->func_code, function->func_globals);
}

ShapeId shape_of(PyObject *object, TypeInfo info)
{
    if (info.reader == READ_FUNCTION)
        return function_shape(FAMILY_FUNCTION, object);
    if (info.family == FAMILY_METHOD && PyFunction_Check(PyMethod_GET_FUNCTION(object)))
        return function_shape(FAMILY_METHOD, PyMethod_GET_FUNCTION(object));
    if (info.reader == READ_FRAME)
        return shape_of_frame(((PyFrameObject *)object)->f_frame);
    if (info.reader == READ_GENERATOR && generator_frame(object))
        return shape_of_frame(generator_frame(object));
    if (info.reader == READ_TORCH_TENSOR && tensor_has_graph(object)) {
        Shape plain = *shape_get(info.shape);
        return intern_shape(FAMILY_TENSOR_WITH_GRAPH, plain.module, plain.name, plain.is_user);
    }
    if (info.reader == READ_CLASS) {
        type_info((PyTypeObject *)object);
        return type_shape((PyTypeObject *)object, FAMILY_CLASS);
    }
    return info.shape;
}

#include "heap/cpython/type_info.h"

#include "heap/runtime/guard.h"
#include "target/frames.h"
#include "target/strings.h"

/* A longer chain of bases is a loop in a damaged core. */
#define MOST_BASES 1000
#define LONGEST_RECYCLED_TUPLE 20

/* C types that are recognised by name. A nonzero size must equal the type's tp_basicsize, which confirms that
 * the struct in target/private_structs.h matches. */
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
    {"_queue.SimpleQueue", sizeof(SimpleQueue), READ_SIMPLE_QUEUE, FAMILY_CONTAINER},
    {"_queue.SimpleQueue", 0, READ_OPAQUE, FAMILY_CONTAINER},
    {"_asyncio.Task", 0, READ_OPAQUE, FAMILY_TASK},
    {"_socket.socket", 0, READ_FD_OWNER, FAMILY_OTHER},
    {"_io.FileIO", 0, READ_FD_OWNER, FAMILY_OTHER},
    {"numpy.ndarray", 0, READ_NUMPY_ARRAY, FAMILY_TENSOR},
    {"torch._C.TensorBase", 0, READ_TORCH_TENSOR, FAMILY_TENSOR},
    {"torch._C._TensorBase", 0, READ_TORCH_TENSOR, FAMILY_TENSOR},
    {"memoryview", 0, READ_MEMORY_VIEW, FAMILY_OTHER},
    {"greenlet.greenlet", sizeof(Greenlet), READ_GREENLET, FAMILY_GREENLET},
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
    {"asyncio.queues", "Queue", FAMILY_QUEUE},
    {"multiprocessing.queues", "Queue", FAMILY_QUEUE},
    {"queue", "Queue", FAMILY_QUEUE},
};

ShapeId types_add_module(Types *types, Address name, Address dict, bool is_user)
{
    char text[TEXT_LIMIT];
    str_encode(types->target, name, text);
    ShapeId id = shapes_add(types->shapes, FAMILY_MODULE, text, "", is_user);
    map_set(&types->module_by_dict, address_key(dict), id);
    map_set(&types->module_by_name, hash_text(text), id);
    return id;
}

static Address module_of_class(const Target *target, Address type)
{
    return dict_lookup(target, WORD(target, type, type.dict), "__module__");
}

static ShapeId type_shape(Types *types, Address type, Family family)
{
    const Target *target = types->target;
    char module[TEXT_LIMIT], own_name[TEXT_LIMIT], *name = own_name;
    if (type_has(target, type, TYPE_IS_HEAP_TYPE)) {
        str_encode(target, module_of_class(target, type), module);
        str_encode(target, WORD(target, type, heap_type.qualname), name);
    } else {
        memory_text(&target->memory, WORD(target, type, type.name), module);
        char *dot = strrchr(module, '.');
        strcpy(name, dot ? dot + 1 : module[0] ? module : "?");
        *(dot ? dot : module) = '\0';
    }
    bool is_user = shape_get(types->shapes, map_get(&types->module_by_name, hash_text(module)))->is_user;
    return shapes_add(types->shapes, family, module, name, is_user);
}

static Family class_family(const Target *target, Address type, Family otherwise)
{
    char name[TEXT_LIMIT];
    Address mro = WORD(target, type, type.mro);
    for (size_t i = 0, count = MIN(tuple_length(target, mro), MOST_BASES); i < count; i++) {
        Address ancestor = tuple_item(target, mro, i);
        memory_text(&target->memory, WORD(target, ancestor, type.name), name);
        for (size_t known = 0; known < LENGTH(NAMED_CLASSES); known++)
            if (strcmp(name, NAMED_CLASSES[known].name) == 0 &&
                str_equals(target, module_of_class(target, ancestor), NAMED_CLASSES[known].module))
                return NAMED_CLASSES[known].family;
    }
    return otherwise;
}

#define AS(how, what) (TypeInfo){.reader = how, .family = what}

static TypeInfo classify_c_type(const Target *target, Address base)
{
    const Symbols *symbols = &target->symbols;
    const struct {
        Address type;
        Reader reader;
        Family family;
    } exported[] = {
        {symbols->integer, READ_SCALAR, FAMILY_OTHER},
        {symbols->floating, READ_SCALAR, FAMILY_OTHER},
        {type_of(target, symbols->none), READ_SCALAR, FAMILY_OTHER},
        {symbols->str, READ_STR, FAMILY_TEXT},
        {symbols->bytes, READ_BYTES, FAMILY_TEXT},
        {symbols->bytearray, READ_BYTEARRAY, FAMILY_TEXT},
        {symbols->dict, READ_DICT, FAMILY_CONTAINER},
        {symbols->frozendict, READ_DICT, FAMILY_CONTAINER},
        {symbols->list, READ_LIST, FAMILY_CONTAINER},
        {symbols->tuple, READ_TUPLE, FAMILY_CONTAINER},
        {symbols->set, READ_SET, FAMILY_CONTAINER},
        {symbols->frozenset, READ_SET, FAMILY_CONTAINER},
        {symbols->type, READ_CLASS, FAMILY_CLASS},
        {symbols->function, READ_FUNCTION, FAMILY_FUNCTION},
        {symbols->method, READ_OPAQUE, FAMILY_METHOD},
        {symbols->code, READ_CODE, FAMILY_OTHER},
        {symbols->frame, READ_FRAME, FAMILY_FRAME},
        {symbols->generator, READ_GENERATOR, FAMILY_OTHER},
        {symbols->coroutine, READ_GENERATOR, FAMILY_OTHER},
        {symbols->async_generator, READ_GENERATOR, FAMILY_OTHER},
        {symbols->traceback, READ_TRACEBACK, FAMILY_TRACEBACK},
        {symbols->context, READ_CONTEXT, FAMILY_OTHER},
        {symbols->weakref, READ_WEAKREF, FAMILY_WEAKREF},
        {symbols->proxy, READ_WEAKREF, FAMILY_WEAKREF},
        {symbols->callable_proxy, READ_WEAKREF, FAMILY_WEAKREF},
        {symbols->module, READ_MODULE, FAMILY_OTHER},
    };
    char name[TEXT_LIMIT];
    for (Address type = base; type; type = WORD(target, type, type.base)) {
        memory_text(&target->memory, WORD(target, type, type.name), name);
        for (size_t i = 0; i < LENGTH(NAMED_C_TYPES); i++)
            if (strcmp(name, NAMED_C_TYPES[i].name) == 0 &&
                (!NAMED_C_TYPES[i].size || NAMED_C_TYPES[i].size == WORD(target, type, type.basic_size)))
                return AS(NAMED_C_TYPES[i].reader, NAMED_C_TYPES[i].family);
        for (size_t i = 0; i < LENGTH(exported); i++)
            if (type == exported[i].type)
                return AS(exported[i].reader, exported[i].family);
    }
    if (type_has(target, base, TYPE_IS_EXCEPTION))
        return AS(READ_EXCEPTION, FAMILY_EXCEPTION);
    return AS(base == symbols->object ? READ_BASE_OBJECT : READ_OPAQUE, FAMILY_OTHER);
}

static uint32_t largest_recycled(const Target *target, const TypeInfo *info)
{
    const Symbols *symbols = &target->symbols;
    bool recycles_more = is_at_least(target, 14);
    uint32_t size = info->preheader + info->basic_size;
    if (info->type == symbols->dict || info->type == symbols->list || info->type == symbols->floating ||
        (recycles_more && info->type == symbols->method))
        return size;
    if (recycles_more && info->type == symbols->integer)
        return size + info->item_size;
    return info->type == symbols->tuple ? size + LONGEST_RECYCLED_TUPLE * WORD_BYTES : 0;
}

static TypeInfo describe_type(Types *types, Address type)
{
    const Target *target = types->target;
    size_t bases = 0;
    for (Address each = type; each; each = WORD(target, each, type.base))
        if (++bases > MOST_BASES)
            guard_fail();
    Address base = type;
    bool has_slots = false;
    while (WORD(target, base, type.traverse) == target->interpreter.class_traverse && WORD(target, base, type.base)) {
        has_slots |= type_has(target, base, TYPE_IS_HEAP_TYPE) && size_of(target, base);
        base = WORD(target, base, type.base);
    }
    TypeInfo info = classify_c_type(target, base);
    info.type = type;
    info.base = base;
    info.basic_size = (uint32_t)WORD(target, type, type.basic_size);
    info.item_size = (uint32_t)WORD(target, type, type.item_size);
    info.preheader = (uint8_t)preheader_size(target, type);
    info.largest_recycled = largest_recycled(target, &info);
    info.is_leaf = info.reader <= READ_BYTES && !type_has(target, type, TYPE_HAS_GC | TYPE_IS_HEAP_TYPE);
    info.has_slots = has_slots;
    info.has_attributes = type_has(target, type, TYPE_HAS_MANAGED_DICT) || WORD(target, type, type.dict_offset);
    info.is_heap_type = type_has(target, type, TYPE_IS_HEAP_TYPE);
    info.is_int = type_has(target, type, TYPE_IS_INT);
    info.base_has_gc = type_has(target, base, TYPE_HAS_GC) && WORD(target, base, type.traverse);
    info.family = class_family(target, type, info.family);
    info.shape = type_shape(types, type, info.family);
    return info;
}

const TypeInfo *type_info_slowly(Types *types, Address type)
{
    uint32_t number = map_get(&types->info_by_type, address_key(type));
    if (!number) {
        types->spare = describe_type(types, type);
        if (COUNT(types->infos, TypeInfo *) + 1 == MAP_VALUE_LIMIT)
            return &types->spare;
        *PUSH(types->infos, TypeInfo *) = memcpy(scratch_part(sizeof(TypeInfo)), &types->spare, sizeof(TypeInfo));
        map_set(&types->info_by_type, address_key(type), number = (uint32_t)COUNT(types->infos, TypeInfo *));
    }
    size_t slot = mix(0, address_key(type)) % RECENT_TYPES;
    types->recent[slot].type = type;
    return types->recent[slot].info = ITEMS(types->infos, TypeInfo *)[number - 1];
}

static ShapeId code_shape(Types *types, Family family, Address code, Address globals)
{
    const Target *target = types->target;
    uint64_t key = mix(address_key(code), family);
    size_t slot = key % RECENT_TYPES;
    if (types->recent_codes[slot].key != key) {
        if (!IS_EXACTLY(target, code, code))
            return shapes_add(types->shapes, family, "", "?", false);
        char name[TEXT_LIMIT];
        str_encode(target, WORD(target, code, code.qualname), name);
        const char *module = shape_get(types->shapes, map_get(&types->module_by_dict, address_key(globals)))->module;
        types->recent_codes[slot].id = shapes_add(types->shapes, family, module, name, is_user_code(types->names, code));
        types->recent_codes[slot].key = key;
    }
    return types->recent_codes[slot].id;
}

ShapeId shape_of_frame(Types *types, Address frame)
{
    const Target *target = types->target;
    return code_shape(types, FAMILY_FRAME, frame_code(target, frame), WORD(target, frame, frame.globals));
}

static ShapeId function_shape(Types *types, Family family, Address function)
{
    const Target *target = types->target;
    return code_shape(types, family, WORD(target, function, function.code), WORD(target, function, function.globals));
}

ShapeId shape_of(Types *types, Address object, const TypeInfo *info)
{
    const Target *target = types->target;
    if (info->reader == READ_FUNCTION)
        return function_shape(types, FAMILY_FUNCTION, object);
    if (info->family == FAMILY_METHOD && IS_EXACTLY(target, WORD(target, object, method.function), function))
        return function_shape(types, FAMILY_METHOD, WORD(target, object, method.function));
    if (info->reader == READ_FRAME)
        return shape_of_frame(types, WORD(target, object, frame_object.frame));
    if (info->reader == READ_GENERATOR && generator_frame(target, object))
        return shape_of_frame(types, generator_frame(target, object));
    if (info->reader == READ_CLASS) {
        type_info(types, object);
        return type_shape(types, object, FAMILY_CLASS);
    }
    return info->shape;
}

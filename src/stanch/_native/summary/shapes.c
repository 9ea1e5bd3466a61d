#include "summary/shapes.h"

#define MOST_NAME_BYTES (64u << 20)

void shapes_init(Shapes *shapes)
{
    *PUSH(shapes->all, Shape) = (Shape){"", "", FAMILY_OTHER, false};
}

static const char *keep_text(Shapes *shapes, const char *text)
{
    size_t size = strlen(text) + 1;
    if (shapes->name_bytes + size > MOST_NAME_BYTES)
        return "";
    shapes->name_bytes += size;
    return memcpy(scratch_part(size), text, size);
}

ShapeId shapes_add(Shapes *shapes, Family family, const char *module, const char *name, bool is_user)
{
    /* Under a runner such as coverage, both the runner and the user's script are modules called __main__. */
    uint64_t hash = mix(mix(hash_text(module), family), hash_text(name) + (family == FAMILY_MODULE && is_user));
    ShapeId id = map_get(&shapes->by_hash, hash);
    if (id || COUNT(shapes->all, Shape) == MAP_VALUE_LIMIT)
        return id;
    id = (ShapeId)COUNT(shapes->all, Shape);
    /* Shapes of one module tend to come together, and then share one copy of its name. */
    const char *last = shape_get(shapes, id - 1)->module;
    Shape shape = {strcmp(last, module) ? keep_text(shapes, module) : last, keep_text(shapes, name), family, is_user};
    *PUSH(shapes->all, Shape) = shape;
    map_set(&shapes->by_hash, hash, id);
    return id;
}

ShapeId shape_wildcard(Shapes *shapes, ShapeId shape)
{
    Family family = shape_get(shapes, shape)->family;
    if (!shapes->wildcards[family])
        shapes->wildcards[family] = shapes_add(shapes, family, "", "*", false);
    return shapes->wildcards[family];
}

#include "sampling/stacks.h"

#include "common/hash.h"
#include "common/pages.h"
#include "common/user_files.h"
#include "target/frames.h"
#include "target/strings.h"

#define TEXT_BYTES (8u << 20)
#define BUCKETS (1u << 14)
#define RECENT_SLOTS (1u << 12)
#define FRAMES_READ 512
#define FRAMES_ALWAYS_KEPT 48

/* Native frames are a detail, so they may not crowd the lines of Python out of the tables. */
#define NATIVE_LOCATION_LIMIT (LOCATION_LIMIT / 8)
#define NATIVE_STACK_LIMIT (STACK_LIMIT / 2)

/* A cached location for one instruction. Another code object may reuse the address of a freed one, so the file,
 * name and first line must match as well. */
typedef struct {
    Address code, file;
    uint64_t name_hash;
    int first_line, instruction;
    uint32_t location;
} Recent;

typedef struct {
    Location location;
    uint32_t next;
} LocationEntry;

typedef struct {
    uint32_t next;
    char text[];
} TextEntry;

static struct {
    Recent recent[RECENT_SLOTS];
    uint32_t text_buckets[BUCKETS], location_buckets[BUCKETS], stack_buckets[BUCKETS];
} *tables;

/* These tables start small and move as they grow, because `ulimit -v` counts even untouched pages. */
static Pages location_pages, stack_pages, text_pages;

#define LOCATIONS ((LocationEntry *)location_pages.start)
#define STACKS ((Stack *)stack_pages.start)

/* Entry 0 of each table stands for "unknown". */
static uint32_t text_used = 8, location_count = 1, stack_count = 1, free_stacks;
static uint32_t native_location_count, stacks_in_use;
static uint64_t lost;
static bool is_capturing_in_place;

bool stacks_init(void)
{
    return pages_fit(&location_pages, sizeof(LocationEntry)) && pages_fit(&stack_pages, sizeof(Stack)) &&
           pages_fit(&text_pages, text_used) && (tables || (tables = pages_new(sizeof *tables)));
}

static TextEntry *text_entry(uint32_t id)
{
    return (TextEntry *)((char *)text_pages.start + id);
}

static uint32_t intern_text(const char *text, size_t size)
{
    uint32_t *bucket = &tables->text_buckets[hash_bytes(text, size) % BUCKETS];
    for (uint32_t id = *bucket; id; id = text_entry(id)->next)
        if (strcmp(text_entry(id)->text, text) == 0)
            return id;
    uint32_t id = text_used, needed = (uint32_t)(sizeof(TextEntry) + size + 4) & ~3u;
    if (id + needed > TEXT_BYTES || !pages_fit(&text_pages, id + needed))
        return 0;
    text_used += needed;
    text_entry(id)->next = *bucket;
    memcpy(text_entry(id)->text, text, size + 1);
    return *bucket = id;
}

static uint32_t intern_string(const Target *target, Address string)
{
    static char text[TEXT_LIMIT]; /* static, because the calling thread may have little stack */
    return intern_text(text, str_encode(target, string, text));
}

static uint32_t intern_location(uint32_t file, uint32_t function, int line)
{
    uint32_t *bucket = &tables->location_buckets[mix(mix(file, function), (uint32_t)line) % BUCKETS];
    for (uint32_t id = *bucket; id; id = LOCATIONS[id].next) {
        const Location *known = &LOCATIONS[id].location;
        if (known->file == file && known->function == function && known->line == line)
            return id;
    }
    if (!file || !function || location_count == LOCATION_LIMIT ||
        !pages_fit(&location_pages, (location_count + 1) * sizeof(LocationEntry))) {
        lost++;
        return 0;
    }
    LOCATIONS[location_count] =
        (LocationEntry){{file, function, line, line && is_user_file(stacks_text(file))}, *bucket};
    return *bucket = location_count++;
}

static uint32_t location_of(const Target *target, Address code, int instruction)
{
    if (!IS_EXACTLY(target, code, code))
        return 0;
    Recent now = {code, WORD(target, code, code.file), WORD(target, WORD(target, code, code.name), str.hash),
                  INT(target, code, code.first_line), instruction, 0};
    Recent *seen = &tables->recent[mix(address_key(code), (uint64_t)now.instruction << 32) % RECENT_SLOTS];
    if (seen->code != code || seen->instruction != now.instruction || seen->file != now.file ||
        seen->name_hash != now.name_hash || seen->first_line != now.first_line) {
        uint32_t file = intern_string(target, now.file);
        uint32_t function = intern_string(target, WORD(target, code, code.qualname));
        now.location = intern_location(file, function, code_line(target, code, instruction));
        *seen = now;
    }
    return seen->location;
}

static void add_frame(const Target *target, Stack *stack, Address frame)
{
    uint32_t location = location_of(target, frame_code(target, frame), frame_instruction(target, frame));
    if (location && (stack->depth < FRAMES_ALWAYS_KEPT || stacks_location(location)->is_user))
        stack->locations[stack->depth++] = location;
}

static StackId intern_stack(Stack *stack)
{
    if (!stack->depth)
        return 0;
    size_t size = stack->depth * sizeof stack->locations[0];
    stack->hash = hash_bytes(stack->locations, size);
    uint32_t *bucket = &tables->stack_buckets[stack->hash % BUCKETS];
    for (StackId id = *bucket; id; id = STACKS[id].next)
        if (STACKS[id].hash == stack->hash) {
            STACKS[id].references += !is_capturing_in_place;
            return id;
        }
    StackId id = free_stacks;
    if (id)
        free_stacks = STACKS[id].next;
    else if (stack_count < STACK_LIMIT && pages_fit(&stack_pages, (stack_count + 1) * sizeof(Stack)))
        id = stack_count++;
    else {
        lost++;
        return 0;
    }
    stacks_in_use++;
    stack->references = !is_capturing_in_place;
    stack->next = *bucket;
    memcpy(&STACKS[id], stack, offsetof(Stack, locations) + size);
    return *bucket = id;
}

uint32_t stacks_library(const char *path)
{
    return intern_location(intern_text(path, strlen(path)), intern_text("", 0), 0);
}

static char *write_hex(char *text, uint64_t value, int digits)
{
    while (digits--)
        *text++ = "0123456789abcdef"[value >> 4 * digits & 15];
    return text;
}

uint32_t stacks_native_frame(uint32_t library, Address offset, uint64_t code)
{
    if (!library || native_location_count == NATIVE_LOCATION_LIMIT)
        return 0;
    char text[sizeof "+0x:" + 32] = "+0x";
    char *end = write_hex(text + strlen(text), offset, (67 - __builtin_clzll(offset | 1)) / 4);
    *end++ = ':';
    end = write_hex(end, __builtin_bswap64(code), 16);
    uint32_t count_before = location_count, function = intern_text(text, (size_t)(end - text));
    uint32_t location = intern_location(stacks_location(library)->file, function, 0);
    native_location_count += location_count - count_before;
    return location;
}

/* Intern a stack that so far has the library of `calls` and the Python frames. The native frames go in between. */
static StackId intern_with_frames(Stack *stack, const NativeCalls *calls)
{
    if (calls && calls->depth && stacks_in_use < NATIVE_STACK_LIMIT) {
        uint32_t *after_library = stack->locations + 1;
        memmove(after_library + calls->depth, after_library, (stack->depth - 1) * sizeof *after_library);
        memcpy(after_library, calls->frames, calls->depth * sizeof *after_library);
        stack->depth += calls->depth;
    }
    return intern_stack(stack);
}

StackId stacks_from_origin(StackId origin, const NativeCalls *calls)
{
    Stack stack = {.depth = calls->library != 0, .locations = {calls->library}};
    const Stack *frames = stacks_get(origin);
    for (uint32_t i = 0; i < frames->depth && stack.depth < STACK_DEPTH; i++)
        if (stacks_location(frames->locations[i])->line)
            stack.locations[stack.depth++] = frames->locations[i];
    return intern_with_frames(&stack, calls);
}

StackId stacks_from_thread(const Target *target, Address frame, const NativeCalls *calls)
{
    Stack stack;
    stack.locations[0] = calls ? calls->library : 0;
    stack.depth = stack.locations[0] != 0;
    for (int read = 0; read < FRAMES_READ && stack.depth < STACK_DEPTH; read++) {
        if (!(frame = complete_frame(target, frame)))
            break;
        add_frame(target, &stack, frame);
        frame = WORD(target, frame, frame.previous);
    }
    return intern_with_frames(&stack, calls);
}

bool stacks_is_import(const Target *target, Address frame)
{
    static const char importlib[] = "<frozen importlib";
    uint32_t location = location_of(target, frame_code(target, frame), frame_instruction(target, frame));
    return strncmp(stacks_text(stacks_location(location)->file), importlib, sizeof importlib - 1) == 0;
}

StackId stacks_from_frames(const Target *target, const Address *frames, size_t count)
{
    Stack stack;
    stack.depth = 0;
    for (size_t i = 0; i < MIN(count, FRAMES_READ) && stack.depth < STACK_DEPTH; i++)
        add_frame(target, &stack, frames[i]);
    return intern_stack(&stack);
}

StackId stacks_from_instruction(const Target *target, Address code, int instruction)
{
    uint32_t location = location_of(target, code, instruction);
    return intern_stack(&(Stack){.depth = location != 0, .locations = {location}});
}

StackId stacks_retain(StackId id)
{
    STACKS[id].references++;
    return id;
}

/* Move the stack that `link` points to from its hash bucket to the free list. */
static void free_stack(uint32_t *link)
{
    StackId id = *link;
    *link = STACKS[id].next;
    STACKS[id].next = free_stacks;
    free_stacks = id;
    stacks_in_use--;
}

void stacks_release(StackId id)
{
    Stack *stack = &STACKS[id];
    if (!id || --stack->references)
        return;
    uint32_t *link = &tables->stack_buckets[stack->hash % BUCKETS];
    while (*link != id)
        link = &STACKS[*link].next;
    free_stack(link);
}

void stacks_begin_in_place(void)
{
    is_capturing_in_place = true;
}

void stacks_end_in_place(void)
{
    is_capturing_in_place = false;
    for (size_t bucket = 0; bucket < BUCKETS; bucket++)
        for (uint32_t *link = &tables->stack_buckets[bucket]; *link;)
            if (STACKS[*link].references)
                link = &STACKS[*link].next;
            else
                free_stack(link);
}

const Stack *stacks_get(StackId id)
{
    return &STACKS[id];
}

const Location *stacks_location(uint32_t id)
{
    return &LOCATIONS[id].location;
}

const char *stacks_text(uint32_t id)
{
    return text_entry(id)->text;
}

uint64_t stacks_lost(void)
{
    return lost;
}

size_t stacks_resident_bytes(void)
{
    return sizeof tables->recent + 3 * sizeof tables->text_buckets + text_used +
           location_count * sizeof(LocationEntry) + stack_count * sizeof(Stack);
}

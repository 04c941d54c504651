#include "record/names.h"

#include "support/buffer.h"
#include "support/locks.h"
#include "support/map.h"

enum { MAX_STRING_BYTES = 128 << 20, THREAD_NAMES = 4096, OWN_STRINGS = 4096 };

typedef struct {
    Map ids;  // By hash. A collision moves on to the next hash.
    Buffer values;
    uint32_t count, limit, placeholder;
} Pool;

static Pool strings = {.limit = MAX_STRINGS}, functions = {.limit = MAX_FUNCTIONS}, frames = {.limit = MAX_FRAMES};
static size_t string_bytes;
StackId cut_stack;
_Atomic int64_t names_refused;

static uint64_t hash_of(const void *bytes, size_t length) {
    uint64_t hash = length;
    for (size_t at = 0; at < length; at += 8) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + at, length - at < 8 ? length - at : 8);
        hash = mix(hash ^ word);
    }
    return hash | 1;
}

static uint32_t refuse(const Pool *pool) {
    names_refused++;
    return pool->placeholder;
}

static uint32_t add(Pool *pool, uint64_t hash, const void *value, size_t size) {
    void *slot = pool->count < pool->limit ? buffer_slot(&pool->values, pool->count + 1, size) : NULL;
    if (!slot || !map_put(&pool->ids, hash, pool->count + 1)) return refuse(pool);
    memcpy(slot, value, size);
    return ++pool->count;
}

static inline uint32_t intern_value(Pool *pool, const void *value, size_t size) {
    uint64_t hash = hash_of(value, size);
    uint32_t id;
    lock(LOCK_NAMES);
    while ((id = (uint32_t)map_get(&pool->ids, hash)) && memcmp(pool->values.bytes + id * size, value, size)) hash += 2;
    if (!id) id = add(pool, hash, value, size);
    unlock(LOCK_NAMES);
    return id;
}

static Text cut_to(Text text, size_t limit) {
    if (text.length <= limit) return text;
    while (limit && (text.bytes[limit] & 0xC0) == 0x80) limit--;
    return (Text){text.bytes, limit};
}

static StringId add_string(uint64_t hash, Text text, bool own) {
    bool room = own || (string_bytes < MAX_STRING_BYTES && strings.count < MAX_STRINGS - OWN_STRINGS);
    char *copy = room ? malloc(text.length) : NULL;
    if (!copy) return refuse(&strings);
    StringId id = add(&strings, hash, &(Text){memcpy(copy, text.bytes, text.length), text.length}, sizeof(Text));
    if (id == strings.placeholder) free(copy);
    else string_bytes += text.length;
    return id;
}

static StringId intern_string(Text text, bool own) {
    if (text.length > MAX_NAME_BYTES) names_refused++;
    text = cut_to(text, MAX_NAME_BYTES);
    if (!text.length) return 0;
    uint64_t hash = hash_of(text.bytes, text.length);
    StringId id;
    lock(LOCK_NAMES);
    for (; (id = (StringId)map_get(&strings.ids, hash)); hash += 2) {
        Text known = ((Text *)strings.values.bytes)[id];
        if (known.length == text.length && !memcmp(known.bytes, text.bytes, text.length)) break;
    }
    if (!id) id = add_string(hash, text, own);
    unlock(LOCK_NAMES);
    return id;
}

StringId intern_text(Text text) { return intern_string(text, false); }
StringId intern_own(Text text) { return intern_string(text, true); }
StringId intern(const char *terminated) { return intern_own((Text){terminated, strlen(terminated)}); }
FunctionId intern_function(FunctionName function) { return intern_value(&functions, &function, sizeof function); }
StackId intern_frame(FrameName frame) { return intern_value(&frames, &frame, sizeof frame); }

static void *look_up(const Pool *pool, uint32_t id, void *value, size_t size) {
    lock(LOCK_NAMES);
    if (id && id <= pool->count) memcpy(value, pool->values.bytes + id * size, size);
    unlock(LOCK_NAMES);
    return value;
}

Text string_of(StringId id) { return *(Text *)look_up(&strings, id, &(Text){"", 0}, sizeof(Text)); }
FunctionName function_of(FunctionId id) {
    return *(FunctionName *)look_up(&functions, id, &(FunctionName){0}, sizeof(FunctionName));
}
FrameName frame_of(StackId id) { return *(FrameName *)look_up(&frames, id, &(FrameName){0}, sizeof(FrameName)); }

static struct {
    int tid;
    uint32_t length;
    uint64_t version;
    char bytes[MAX_THREAD_NAME_BYTES];
} thread_names[THREAD_NAMES];

void name_thread(int tid, Text name) {
    name = cut_to(name, MAX_THREAD_NAME_BYTES);
    lock(LOCK_NAMES);
    __auto_type entry = &thread_names[(unsigned)tid % THREAD_NAMES];
    entry->tid = tid;
    entry->length = (uint32_t)name.length;
    entry->version = hash_of(memcpy(entry->bytes, name.bytes, name.length), name.length);
    unlock(LOCK_NAMES);
}

uint64_t thread_name_of(int tid, char name[MAX_THREAD_NAME_BYTES], size_t *length) {
    lock(LOCK_NAMES);
    __auto_type entry = &thread_names[(unsigned)tid % THREAD_NAMES];
    uint64_t version = entry->tid == tid ? entry->version : 0;
    memcpy(name, entry->bytes, *length = entry->length);
    unlock(LOCK_NAMES);
    return version;
}

void names_init(void) {
    strings.placeholder = intern("<too many names>");
    functions.placeholder = intern_function((FunctionName){strings.placeholder});
    frames.placeholder = intern_frame((FrameName){.function = functions.placeholder});
    cut_stack = intern_frame((FrameName){.function = intern_function((FunctionName){intern("<cut>")})});
}

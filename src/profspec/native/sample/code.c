#include "sample/code.h"

#include "support/buffer.h"
#include "support/locks.h"
#include "support/map.h"

enum { MAX_CODE_UNITS = 1 << 24, GLOBALS_SEARCHED = 8 };

uint32_t codes_epoch;
static Map codes;
static int watchers;
static destructor real_dealloc;
static PyObject *name_key;

static void append_utf8(Buffer *out, uint32_t character) {
    int more = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
    BUFFER_PUT(out, uint8_t, (uint8_t)(more ? (0xFF80 >> more) | character >> 6 * more : character));
    while (more--) BUFFER_PUT(out, uint8_t, (uint8_t)(0x80 | (character >> 6 * more & 0x3F)));
}

static bool append_string(Buffer *out, const PyObject *string, Read read) {
    PyASCIIObject header;
    if (!read(&header, string, sizeof header) || header.ob_base.ob_type != &PyUnicode_Type) return false;
    size_t width = header.state.kind, length = (size_t)header.length;
    if (!header.state.compact || (width != 1 && width != 2 && width != 4)) return false;
    if (length > MAX_NAME_BYTES) length = MAX_NAME_BYTES;
    static uint8_t characters[4 * MAX_NAME_BYTES];
    size_t start = header.state.ascii ? sizeof(PyASCIIObject) : sizeof(PyCompactUnicodeObject);
    if (length && !read(characters, (const char *)string + start, length * width)) return false;
    for (size_t index = 0; index < length; index++) {
        uint32_t character = 0;
        memcpy(&character, characters + index * width, width);
        append_utf8(out, character);
    }
    return true;
}

// A module's globals begin with `__name__`, so no hashing is needed to find it.
static bool append_module_name(Buffer *out, const PyObject *globals, Read read) {
    PyDictObject dict;
    PyDictKeysObject keys;
    if (!read(&dict, globals, sizeof dict) || dict.ob_base.ob_type != &PyDict_Type || dict.ma_values ||
        !read(&keys, dict.ma_keys, sizeof keys) || keys.dk_log2_index_bytes > 40)
        return false;
    const char *entries = (const char *)FIELD_OF(dict.ma_keys, dk_indices) + ((size_t)1 << keys.dk_log2_index_bytes);
    size_t size = keys.dk_kind == DICT_KEYS_GENERAL ? sizeof(PyDictKeyEntry) : sizeof(PyDictUnicodeEntry);
    for (Py_ssize_t index = 0; index < keys.dk_nentries && index < GLOBALS_SEARCHED; index++) {
        PyDictUnicodeEntry entry;  // Both kinds end in a key and a value.
        if (!read(&entry, entries + (size_t)(index + 1) * size - sizeof entry, sizeof entry)) return false;
        if (entry.me_key == name_key) return entry.me_value && append_string(out, entry.me_value, read);
    }
    return false;
}

// A dict that grows points to its new keys before it fills them, and frees the old ones under a reader.
static bool is_settled(const PyDictObject *before, const PyObject *globals, Read read) {
    PyDictObject dict;
    PyDictKeysObject keys;
    return read(&dict, globals, sizeof dict) && dict.ma_keys == before->ma_keys &&
           read(&keys, dict.ma_keys, sizeof keys) && keys.dk_nentries >= dict.ma_used;
}

// False if the globals changed meanwhile. They may well hold no name, which is then left out.
static bool append_prefix(Buffer *out, const PyObject *globals, Read read) {
    PyDictObject dict;
    if (!read(&dict, globals, sizeof dict)) return false;
    if (dict.ob_base.ob_type != &PyDict_Type) return true;
    if (!is_settled(&dict, globals, read)) return false;
    if (append_module_name(out, globals, read)) BUFFER_PUT(out, char, '.');
    return is_settled(&dict, globals, read);
}

static int32_t read_signed_varint(const uint8_t *at, const uint8_t *end) {
    uint32_t value = 0;
    for (int shift = 0; at < end && shift < 32; shift += 6) {
        value |= (uint32_t)(*at & 63) << shift;
        if (!(*at++ & 64)) break;
    }
    return value & 1 ? -(int32_t)(value >> 1) : (int32_t)(value >> 1);
}

// The format is in CPython's InternalDocs/code_objects.md. Code with no line of its own keeps the one before.
static bool read_lines(Code *code, const PyCodeObject *object, Read read) {
    PyVarObject header;
    if (!read(&header, object->co_linetable, sizeof header) || header.ob_base.ob_type != &PyBytes_Type ||
        (size_t)header.ob_size > 16 * (size_t)MAX_CODE_UNITS)
        return false;
    uint8_t *table = malloc((size_t)header.ob_size + 1);
    bool whole =
        table && read(table, FIELD_OF((PyBytesObject *)object->co_linetable, ob_sval), (size_t)header.ob_size + 1);
    uint32_t line = (uint32_t)object->co_firstlineno;
    int unit = 0;
    for (const uint8_t *at = table; whole && at < table + header.ob_size; at++) {
        if (!(*at & 0x80)) continue;  // Only an entry's first byte has the top bit.
        int form = *at >> 3 & 15;
        if (form == 13 || form == 14) line += (uint32_t)read_signed_varint(at + 1, table + header.ob_size);
        else if (form == 11 || form == 12) line += (uint32_t)form - 10;
        for (int covered = (*at & 7) + 1; covered-- && unit < code->units;) code->lines[unit++] = (int32_t)line;
    }
    while (unit < code->units) code->lines[unit++] = (int32_t)line;
    free(table);
    return whole;
}

static bool starts_with(const Buffer *text, const char *prefix) {
    return text->length >= strlen(prefix) && !memcmp(text->bytes, prefix, strlen(prefix));
}

static bool read_names(Code *code, const PyCodeObject *object, const PyObject *globals, Read read) {
    Buffer name = {0}, file = {0};
    bool settled = append_prefix(&name, globals, read);
    // A spawned worker imports the script under another name, and its functions are still the same ones.
    if (starts_with(&name, "__mp_main__.")) {
        name.length = 0;
        buffer_append(&name, "__main__.", strlen("__main__."));
    }
    bool whole = settled && append_string(&name, object->co_qualname, read) &&
                 append_string(&file, object->co_filename, read);
    if (whole) {
        code->name = intern_text((Text){(char *)name.bytes, name.length});
        code->function = intern_function(
            (FunctionName){code->name, intern_text((Text){(char *)file.bytes, file.length}), object->co_firstlineno});
        code->ours = starts_with(&name, "profspec.") || starts_with(&name, "profiling_spec.");
        code->is_selector = starts_with(&name, "selectors.");
        code->is_asyncio = starts_with(&name, "asyncio.");
    }
    buffer_free(&name);
    buffer_free(&file);
    return whole;
}

const Code *code_of(const Frame *frame, Read read) {
    PyCodeObject *address = frame_code(frame), object;
    Code *code = (Code *)map_get(&codes, (uintptr_t)address);
    if (code || !address) return code;
    // A frame that has just returned may name code that is already freed.
    if (!read(&object, address, offsetof(PyCodeObject, co_code_adaptive)) || Py_TYPE(&object) != &PyCode_Type ||
        !object_header_is_live((PyObject *)&object) || (size_t)Py_SIZE(&object) > MAX_CODE_UNITS)
        return NULL;
    int units = (int)Py_SIZE(&object);
    if (!(code = calloc(1, sizeof *code + (size_t)units * sizeof *code->lines))) return NULL;
    code->units = units;
    code->first_traceable = object._co_firsttraceable;
    code->hidden = code->first_traceable >= units;  // It never starts: the frame that checks what __init__ returned.
    // A frame that changed while it was read could pair this code with another module's globals, for good.
    intptr_t offset = frame_offset(frame);
    bool consistent = offset >= -1 && offset < units;
    if (consistent && (code->hidden || (read_lines(code, &object, read) &&
                                        read_names(code, &object, frame->f_globals, read))) &&
        map_put(&codes, (uintptr_t)address, (uintptr_t)code))
        return code;
    free(code);
    return NULL;
}

static void hooked_dealloc(PyObject *object) {
    lock(LOCK_BARRIER);
    Code *code = (Code *)map_take(&codes, (uintptr_t)object);
    codes_epoch += code != NULL;
    free(code);
    unlock(LOCK_BARRIER);
    real_dealloc(object);
}

void codes_watch(bool watch) {
    watchers += watch ? 1 : -1;
    if (watch && !real_dealloc) {
        name_key = PyUnicode_InternFromString("__name__");
        real_dealloc = PyCode_Type.tp_dealloc;
        PyCode_Type.tp_dealloc = hooked_dealloc;
    }
    if (watchers) return;
    // If another tool has put its hook over ours, ours must stay for it to call.
    if (PyCode_Type.tp_dealloc == hooked_dealloc) {
        PyCode_Type.tp_dealloc = real_dealloc;
        real_dealloc = NULL;
    }
    lock(LOCK_BARRIER);
    MAP_EACH(entry, &codes) free((Code *)entry->value);
    map_free(&codes);
    codes_epoch++;
    unlock(LOCK_BARRIER);
}

// Writes a model's nodes as ops. A node may take a microsecond, so reading it in Python would cost more than it does.
#include "module.h"

#include "follow/run.h"
#include "record/audience.h"

static Table NODE = {"op", "name:s start wall_ns id parent thread run category:s attributes:t", "host_execution_events",
                     FLUSH_OR_FAIL, FEED_OPS};
static Table INFERENCE = {"inference", "model:s runtime:s start wall_ns thread run", NULL, KEEP};

#define LITERAL(text) ((Text){text, sizeof text - 1})

// An event of an ONNX Runtime profile. But for the name, each text is a JSON value.
typedef struct {
    Text name, type, provider, inputs, outputs;
    int64_t start, wall, thread;
} Event;

static void write_for(Recorder *recorder, const Table *table, const int64_t *row, Run *run) {
    if (run) recorder_write_for(recorder, table, row, run);
    else recorder_write(recorder, table, row);
}

static void write_row(Recorder *recorder, Run *run, int64_t *row) {
    lock(LOCK_ROWS);
    bool selected = recorder_selects(recorder, (StringId)row[0], -1);
    unlock(LOCK_ROWS);
    if (selected) write_for(recorder, &NODE, row, run);
}

// This reads only what the runtime itself writes, an event a line, and leaves all else to the parser in Python.
// The text ends with a NUL and has no backslash, so no string holds a quote or a line's end.
typedef struct {
    const char *at, *end;
} Line;

static bool is(Text text, const char *name) {
    return text.length == strlen(name) && !memcmp(text.bytes, name, text.length);
}

static inline bool skip(Line *line, Text expected) {
    if ((size_t)(line->end - line->at) < expected.length || memcmp(line->at, expected.bytes, expected.length))
        return false;
    line->at += expected.length;
    return true;
}

static inline bool read_number(Line *line, Text key, int64_t unit, int64_t *number) {
    enum { MOST_DIGITS = 15 };
    if (!skip(line, key)) return false;
    const char *first = line->at;
    for (*number = 0; *line->at >= '0' && *line->at <= '9' && line->at - first < MOST_DIGITS; line->at++)
        *number = *number * 10 + (*line->at - '0') * unit;
    return line->at > first;
}

// From after its category, up to its arguments.
static bool read_head(Line *line, Event *event) {
    int64_t pid;
    if (!read_number(line, LITERAL(",\"pid\" :"), 1, &pid) ||
        !read_number(line, LITERAL(",\"tid\" :"), 1, &event->thread) ||
        !read_number(line, LITERAL(",\"dur\" :"), 1000, &event->wall) ||
        !read_number(line, LITERAL(",\"ts\" :"), 1000, &event->start) ||
        !skip(line, LITERAL(",\"ph\" : \"X\",\"name\" :\"")))
        return false;
    const char *quote = memchr(line->at, '"', (size_t)(line->end - line->at));
    if (!quote) return false;
    event->name = (Text){line->at, (size_t)(quote - line->at)};
    line->at = quote + 1;
    return true;
}

// Tries sixteen places at once, by two of the key's letters. The C library's search prepares a table at each call.
static inline const char *find_key(Line line, Text key) {
    typedef char Sixteen __attribute__((vector_size(16), aligned(1), may_alias));
    enum { ONE = 1, OTHER = 7 };
    for (; (size_t)(line.end - line.at) >= key.length + sizeof(Sixteen); line.at += sizeof(Sixteen)) {
        Sixteen alike = (Sixteen)((*(const Sixteen *)(line.at + ONE) == key.bytes[ONE]) &
                                  (*(const Sixteen *)(line.at + OTHER) == key.bytes[OTHER]));
        uint64_t halves[2];
        memcpy(halves, &alike, sizeof halves);
        if (!(halves[0] | halves[1])) continue;
        for (size_t at = 0; at < sizeof alike; at++)
            if (alike[at] && !memcmp(line.at + at, key.bytes, key.length)) return line.at + at;
    }
    return memmem(line.at, (size_t)(line.end - line.at), key.bytes, key.length);
}

// Arguments come in any order, and most are not wanted: searching for a key beats reading each in turn.
static inline bool find_argument(Line line, Text key, const char *closing, Text *value) {
    const char *found = find_key(line, key);
    if (!found) return false;
    const char *first = found + key.length - 1;  // The key ends with its value's first character.
    const char *last = first[0] == '[' && first[1] == ']' ? first : strstr(first + 1, closing);
    if (!last || last >= line.end) return false;
    *value = (Text){first, (size_t)(last - first) + strlen(closing)};
    return true;
}

static bool read_node(Line line, Event *node) {
    const Text SUFFIX = LITERAL("_kernel_time");
    if (!read_head(&line, node) || node->name.length <= SUFFIX.length) return false;
    node->name.length -= SUFFIX.length;
    return !memcmp(node->name.bytes + node->name.length, SUFFIX.bytes, SUFFIX.length) &&
           find_argument(line, LITERAL("\"op_name\" : \""), "\"", &node->type) &&
           find_argument(line, LITERAL("\"provider\" : \""), "\"", &node->provider) &&
           find_argument(line, LITERAL("\"input_type_shape\" : ["), "}]", &node->inputs) &&
           find_argument(line, LITERAL("\"output_type_shape\" : ["), "}]", &node->outputs);
}

// False unless it is one whole inference, whose nodes follow each other.
static bool read_plain_profile(const char *text, Buffer *nodes, Event *whole) {
    int64_t last_end = 0;
    if (strncmp(text, "[\n", 2) || strchr(text, '\\')) return false;
    for (Line line = {text + 2}; *line.at != ']'; line.at = line.end + 1) {
        Event event = {0};
        if (!(line.end = strchr(line.at, '\n'))) return false;
        if (skip(&line, LITERAL("{\"cat\" : \"Node\""))) {
            if (!read_node(line, &event) || event.start < last_end || !buffer_append(nodes, &event, sizeof event))
                return false;
            last_end = event.start + event.wall;
        } else if (!skip(&line, LITERAL("{\"cat\" : \"Session\"")) || !read_head(&line, &event)) {
            return false;
        } else if (is(event.name, "model_run") && !whole->name.bytes) {
            *whole = event;
        } else if (!is(event.name, "SequentialExecutor::Execute")) {
            return false;
        }
    }
    return whole->name.bytes;
}

static inline void append(Buffer *text, Text before, Text value) {
    buffer_append(text, before.bytes, before.length);
    buffer_append(text, value.bytes, value.length);
}

static bool describe(Buffer *text, Text model, const Event *node) {
    text->length = 0;
    append(text, LITERAL("{\"model\":"), model);
    append(text, LITERAL(",\"type\":"), node->type);
    append(text, LITERAL(",\"provider\":"), node->provider);
    append(text, LITERAL(",\"inputs\":"), node->inputs);
    append(text, LITERAL(",\"outputs\":"), node->outputs);
    BUFFER_PUT(text, char, '}');
    return !text->exhausted;
}

static PyObject *write_onnx_inference(PyObject *module, PyObject *arguments) {
    PyObject *owner, *handle, *profile, *model;
    long long origin, parent;
    const char *quoted;
    if (!PyArg_ParseTuple(arguments, "OOSLLUs", &owner, &handle, &profile, &origin, &parent, &model, &quoted))
        return NULL;
    Recorder *recorder = recorder_from(owner);
    if (!recorder) return NULL;
    Run *run = run_from(handle);
    Buffer nodes = {0}, text = {0};
    Event whole = {0};
    bool plain = read_plain_profile(PyBytes_AS_STRING(profile), &nodes, &whole);
    if (!plain) nodes.length = 0;
    StringId runtime = intern("onnxruntime");
    Text model_as_json = {quoted, strlen(quoted)};
    BUFFER_EACH(Event, node, &nodes) {
        if (!describe(&text, model_as_json, node)) {
            recorder_fail(recorder, "memory ran out");
            break;
        }
        Text attributes = {(const char *)text.bytes, text.length};
        write_row(recorder, run,
                  (int64_t[]){intern_text(node->name), origin + node->start, node->wall, 0, parent, node->thread,
                              run_id(run), runtime, (int64_t)&attributes});
    }
    buffer_free(&nodes);
    buffer_free(&text);
    if (!plain) Py_RETURN_FALSE;
    int64_t row[] = {intern_object(model), runtime, origin + whole.start, whole.wall, whole.thread, run_id(run)};
    write_for(recorder, &INFERENCE, row, run);
    Py_RETURN_TRUE;
}

static PyObject *write_node(PyObject *module, PyObject *arguments) {
    PyObject *owner, *handle, *name, *category;
    long long start, wall, id, parent, thread;
    const char *bytes;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(arguments, "OOULLLLLUs#", &owner, &handle, &name, &start, &wall, &id, &parent, &thread,
                          &category, &bytes, &length))
        return NULL;
    Recorder *recorder = recorder_from(owner);
    if (!recorder) return NULL;
    Run *run = run_from(handle);
    Text attributes = {bytes, (size_t)length};
    write_row(recorder, run,
              (int64_t[]){intern_object(name), start, wall, id, parent, thread, run_id(run), intern_object(category),
                          (int64_t)&attributes});
    Py_RETURN_NONE;
}

int nodes_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"write_onnx_inference", write_onnx_inference, METH_VARARGS},
        {"write_node", write_node, METH_VARARGS},
        {NULL},
    };
    table_register(&NODE);
    table_register(&INFERENCE);
    return PyModule_AddFunctions(module, functions);
}

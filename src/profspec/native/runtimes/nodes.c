// Writes a model's nodes as ops. A node may take a microsecond, so reading it in Python would cost more than it does.
#include "module.h"

#include "follow/run.h"
#include "record/audience.h"

static Table NODE = {"op", "name:s start wall_ns id parent thread run category:s attributes:t", "host_execution_events",
                     FLUSH_OR_FAIL, FEED_OPS};

#define LITERAL(text) ((Text){text, sizeof text - 1})
#define IS(text, literal) ((text).length == sizeof literal - 1 && !memcmp((text).bytes, literal, sizeof literal - 1))

// An event of an ONNX Runtime profile. Each text is a JSON value, with its quotes.
typedef struct {
    Text category, name, type, provider, inputs, outputs;
    int64_t start, wall, thread;
} Event;

static void write_row(Recorder *recorder, Run *run, int64_t *row) {
    lock(LOCK_ROWS);
    bool selected = recorder_selects(recorder, (StringId)row[0], -1);
    unlock(LOCK_ROWS);
    if (selected && run) recorder_write_for(recorder, &NODE, row, run);
    else if (selected) recorder_write(recorder, &NODE, row);
}

// Here and below, the text ends with a NUL and has no backslash. NULL if a value is cut off.
static const char *skip_value(const char *at) {
    if (*at != '"' && *at != '[' && *at != '{') {
        while (*at && *at != ',' && *at != '}') at++;
        return at;
    }
    int depth = 0;
    do {
        if (!*at || (*at == '"' && !(at = strchr(at + 1, '"')))) return NULL;
        depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
        at++;
    } while (depth);
    return at;
}

static void take_member(Event *event, Text key, Text value) {
    if (IS(key, "cat")) event->category = value;
    else if (IS(key, "name")) event->name = value;
    else if (IS(key, "op_name")) event->type = value;
    else if (IS(key, "provider")) event->provider = value;
    else if (IS(key, "input_type_shape")) event->inputs = value;
    else if (IS(key, "output_type_shape")) event->outputs = value;
    else if (IS(key, "ts")) event->start = 1000 * strtoll(value.bytes, NULL, 10);
    else if (IS(key, "dur")) event->wall = 1000 * strtoll(value.bytes, NULL, 10);
    else if (IS(key, "tid")) event->thread = strtoll(value.bytes, NULL, 10);
}

// From just inside its brace. The members of `args` are read as if they were the event's own.
static const char *read_members(const char *at, Event *event) {
    while (at) {
        while (*at == ' ' || *at == ',') at++;
        if (*at == '}') return at + 1;
        const char *end = *at == '"' ? strchr(at + 1, '"') : NULL;
        if (!end) return NULL;
        Text key = {at + 1, (size_t)(end - at - 1)};
        for (at = end + 1; *at == ' ' || *at == ':';) at++;
        const char *value = at;
        if (IS(key, "args") && *at == '{') at = read_members(at + 1, event);
        else if ((at = skip_value(at))) take_member(event, key, (Text){value, (size_t)(at - value)});
    }
    return NULL;
}

// False unless it is one whole inference, whose nodes follow each other.
static bool read_plain_profile(const char *at, Buffer *nodes, Event *whole) {
    static const char SUFFIX[] = "_kernel_time\"";
    int64_t last_end = 0;
    if (*at++ != '[' || strchr(at, '\\')) return false;
    while (*(at += strspn(at, " ,\n")) == '{') {
        Event event = {0};
        if (!(at = read_members(at + 1, &event))) return false;
        if (IS(event.name, "\"model_run\"") && !whole->name.bytes) {
            *whole = event;
        } else if (IS(event.category, "\"Node\"") && event.name.length >= sizeof SUFFIX) {
            size_t length = event.name.length - (sizeof SUFFIX - 1);
            if (memcmp(event.name.bytes + length, SUFFIX, sizeof SUFFIX - 1) || event.start < last_end) return false;
            event.name = (Text){event.name.bytes + 1, length - 1};
            last_end = event.start + event.wall;
            if (!buffer_append(nodes, &event, sizeof event)) return false;
        } else if (!IS(event.name, "\"SequentialExecutor::Execute\"")) {
            return false;
        }
    }
    return *at == ']' && whole->name.bytes;
}

static bool append(Buffer *text, Text before, Text value) {
    return !value.length || ((!before.length || buffer_append(text, before.bytes, before.length)) &&
                             buffer_append(text, value.bytes, value.length));
}

static bool describe(Buffer *text, Text model, const Event *node) {
    text->length = 0;
    return append(text, LITERAL("{\"model\":"), model) && append(text, LITERAL(",\"type\":"), node->type) &&
           append(text, LITERAL(",\"provider\":"), node->provider) &&
           append(text, LITERAL(",\"inputs\":"), node->inputs) &&
           append(text, LITERAL(",\"outputs\":"), node->outputs) && append(text, LITERAL(""), LITERAL("}"));
}

static PyObject *write_onnx_nodes(PyObject *module, PyObject *arguments) {
    PyObject *owner, *handle, *profile;
    long long origin, parent;
    const char *model;
    if (!PyArg_ParseTuple(arguments, "OOSLLs", &owner, &handle, &profile, &origin, &parent, &model)) return NULL;
    Recorder *recorder = recorder_from(owner);
    if (!recorder) return NULL;
    Run *run = run_from(handle);
    Buffer nodes = {0}, text = {0};
    Event whole = {0};
    bool plain = read_plain_profile(PyBytes_AS_STRING(profile), &nodes, &whole);
    if (!plain) nodes.length = 0;
    StringId category = intern("onnxruntime");
    BUFFER_EACH(Event, node, &nodes) {
        if (!describe(&text, (Text){model, strlen(model)}, node)) {
            recorder_fail(recorder, "memory ran out");
            break;
        }
        Text attributes = {(const char *)text.bytes, text.length};
        write_row(recorder, run,
                  (int64_t[]){intern_text(node->name), origin + node->start, node->wall, 0, parent, node->thread,
                              run_id(run), category, (int64_t)&attributes});
    }
    buffer_free(&nodes);
    buffer_free(&text);
    if (!plain) Py_RETURN_NONE;
    return Py_BuildValue("LLL", (long long)whole.start, (long long)whole.wall, (long long)whole.thread);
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
        {"write_onnx_nodes", write_onnx_nodes, METH_VARARGS},
        {"write_node", write_node, METH_VARARGS},
        {NULL},
    };
    table_register(&NODE);
    return PyModule_AddFunctions(module, functions);
}

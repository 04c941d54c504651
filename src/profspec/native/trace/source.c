#include "trace/source.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "count/io.h"

enum { MAX_FILE_BYTES = 64 << 20 };

static Table SOURCE = {"source", "function:f first_line text:t"};

void sources_init(void) { table_register(&SOURCE); }

static int last_line_of(PyCodeObject *code) {
    long last = code->co_firstlineno;
    PyObject *positions = PyObject_CallMethod((PyObject *)code, "co_positions", NULL);
    for (PyObject *position; positions && (position = PyIter_Next(positions)); Py_DECREF(position)) {
        PyObject *end_line = PyTuple_GET_ITEM(position, 1);
        if (end_line != Py_None && PyLong_AsLong(end_line) > last) last = PyLong_AsLong(end_line);
    }
    Py_XDECREF(positions);
    return (int)last;
}

static Buffer read_file(PyObject *name) {
    Buffer content = {0};
    struct stat status;
    PyObject *path = PyUnicode_EncodeFSDefault(name);
    // A script may have been read from a pipe, which is not ours to open.
    bool regular = path && !stat(PyBytes_AS_STRING(path), &status) && S_ISREG(status.st_mode);
    int file = regular && status.st_size <= MAX_FILE_BYTES ? open(PyBytes_AS_STRING(path), O_RDONLY | O_CLOEXEC) : -1;
    Py_XDECREF(path);
    if (file < 0) return content;
    size_t size = (size_t)status.st_size;
    if (!buffer_extend(&content, size) || read(file, content.bytes, size) != status.st_size) content.length = 0;
    io_note_read((int64_t)content.length);
    close(file);
    return content;
}

static size_t start_of_line(const Buffer *content, int line) {
    size_t at = content->length >= 3 && !memcmp(content->bytes, "\xEF\xBB\xBF", 3) ? 3 : 0;
    for (; line > 1 && at < content->length; at++) line -= content->bytes[at] == '\n';
    return at;
}

void source_keep(View *view, FunctionId function, PyCodeObject *code) {
    if (map_get(&view->sources, function)) return;
    int collecting = PyGC_Disable();  // A finaliser would run Python inside the hook.
    Source span = {code->co_firstlineno, last_line_of(code)};
    Buffer content = read_file(code->co_filename);
    size_t start = start_of_line(&content, span.first_line), end = start_of_line(&content, span.last_line + 1);
    PyObject *decoded = end > start ? PyUnicode_DecodeUTF8((char *)content.bytes + start, end - start, NULL) : NULL;
    if (decoded) span.length = end - start;
    Py_XDECREF(decoded);
    PyErr_Clear();
    if (collecting) PyGC_Enable();
    Source *source = malloc(sizeof *source + span.length);
    if (source) {
        *source = span;
        if (span.length) memcpy(source->text, content.bytes + start, span.length);
        lock(LOCK_ROWS);
        if (!map_put(&view->sources, function, (uintptr_t)source)) free(source);
        unlock(LOCK_ROWS);
    }
    buffer_free(&content);
}

void source_describe(Listener *listener, const View *view, FunctionId function) {
    if (map_get(&listener->described, function)) return;
    const Source *source = (Source *)map_get(&view->sources, function);
    if (!source || !map_put(&listener->described, function, (uintptr_t)source) || !source->length) return;
    Text text = {source->text, source->length};
    recorder_add(listener->recorder, &SOURCE, (int64_t[]){function, source->first_line, (int64_t)&text});
}

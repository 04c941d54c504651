#include "sample/stack.h"

Step walked[MAX_STACK_DEPTH];

typedef struct {
    FrameName frame;
    StackId id;
} Remembered;

FrameVerdict walk_frame(const Frame *frame, Read read, Step *step) {
    if (frame_is_shim(frame)) return FRAME_SKIPPED;
    const Code *code = code_of(frame, read);
    intptr_t offset = frame_offset(frame);
    if (!code || offset < -1 || offset > code->units) return FRAME_BROKEN;
    if (code->hidden || !code->units) return FRAME_SKIPPED;
    offset = offset < 0 ? 0 : offset < code->units ? offset : code->units - 1;
    *step = (Step){code->function, code->lines[offset]};
    return FRAME_TAKEN;
}

StackId intern_walked(int depth, bool cut, StackMemo *memo) {
    StackId id = cut ? cut_stack : 0;
    for (int level = 0; level < depth; level++) {
        FrameName frame = {id, walked[depth - 1 - level].function, walked[depth - 1 - level].line};
        Remembered *known = memo ? buffer_slot(memo, (size_t)level, sizeof *known) : NULL;
        if (known && memcmp(&known->frame, &frame, sizeof frame)) *known = (Remembered){frame, intern_frame(frame)};
        id = known ? known->id : intern_frame(frame);
    }
    return id;
}

StackId stack_here(PyThreadState *thread, StackMemo *memo) {
    int depth = 0;
    Frame *frame = *thread_frame_slot(thread);
    lock(LOCK_BARRIER);
    for (; frame && depth < MAX_STACK_DEPTH; frame = frame->previous)
        depth += walk_frame(frame, read_directly, &walked[depth]) == FRAME_TAKEN;
    StackId id = intern_walked(depth, frame != NULL, memo);
    unlock(LOCK_BARRIER);
    return id;
}

StringId function_name_here(const Frame *frame) {
    lock(LOCK_BARRIER);
    const Code *code = code_of(frame, read_directly);
    StringId name = code ? code->name : 0;
    unlock(LOCK_BARRIER);
    return name;
}

// What a suspended generator of any kind is waiting on, if that is one too. Borrowed from its frame.
static PyObject *awaited_by(PyObject *generator) {
    static PyObject *names[3];
    int kind = PyCoro_CheckExact(generator) ? 0 : PyGen_CheckExact(generator) ? 1 : 2;
    if (!names[kind]) names[kind] = PyUnicode_InternFromString((char *[]){"cr_await", "gi_yieldfrom", "ag_await"}[kind]);
    PyObject *awaited = names[kind] ? PyObject_GetAttr(generator, names[kind]) : NULL;
    if (!awaited) {
        PyErr_Clear();
        return NULL;
    }
    Py_DECREF(awaited);
    return PyCoro_CheckExact(awaited) || PyGen_CheckExact(awaited) ? awaited : awaited_async_generator(awaited);
}

StringId innermost_awaiting(PyObject *generator) {
    Frame *frame = NULL;
    for (; generator && !generator_is_done(generator); generator = awaited_by(generator))
        frame = generator_frame(generator);
    return frame ? function_name_here(frame) : 0;
}

StackId stack_of_awaiting(PyObject *generator) {
    static StackMemo memo;
    static Frame *frames[MAX_STACK_DEPTH];
    size_t count = 0;
    for (; generator && !generator_is_done(generator); generator = awaited_by(generator))
        frames[count++ % MAX_STACK_DEPTH] = generator_frame(generator);
    int depth = 0;
    lock(LOCK_BARRIER);
    for (size_t back = 1; back <= count && back <= MAX_STACK_DEPTH; back++)
        depth += walk_frame(frames[(count - back) % MAX_STACK_DEPTH], read_directly, &walked[depth]) == FRAME_TAKEN;
    StackId id = intern_walked(depth, count > MAX_STACK_DEPTH, &memo);
    unlock(LOCK_BARRIER);
    return id;
}

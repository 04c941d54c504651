#include "trace/subject.h"

#include "sample/code.h"
#include "support/glob.h"
#include "trace/hooks.h"
#include "trace/source.h"

// The rest of profspec may stand between the program and its own functions, as a decorator or a pool's wrapper does.
static const char *const OPAQUE[] = {
    "profiling_spec.",
    "profspec.__getattr__",
    "profspec._marks.",
    "profspec._reading.",
    "profspec.bundle.",
    "profspec.capture.delivery.",
    "profspec.capture.launch.attach.",
    "profspec.capture.live.",
    "profspec.capture.open_sessions.",
    "profspec.capture.session.",
    "profspec.native.callbacks.",
};

Py_ssize_t subject_slot = -1;
Map subjects;
static const Subject NOTHING;

static void forget(void *extra) {
    if (!extra) return;
    map_take(&subjects, (uintptr_t)((Subject *)extra)->code);
    free(extra);
}

bool subjects_start(void) {
    if (subject_slot < 0 && (subject_slot = code_extra_reserve(forget)) < 0)
        PyErr_SetString(PyExc_RuntimeError, "other tools have taken every slot that code objects have for them");
    return subject_slot >= 0;
}

static bool is_opaque(Text name) {
    for (size_t index = 0; index < sizeof OPAQUE / sizeof *OPAQUE; index++)
        if (name.length >= strlen(OPAQUE[index]) && !memcmp(name.bytes, OPAQUE[index], strlen(OPAQUE[index])))
            return true;
    return false;
}

static Subject *meet(const Frame *frame) {
    PyCodeObject *object = frame_code(frame);
    Subject found = {.code = object, .suspends = object->co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR)};
    lock(LOCK_BARRIER);
    const Code *code = code_of(frame, read_directly);
    bool is_glue = code && code->hidden;  // Which may lie in read-only memory.
    if (code) found.function = code->function, found.name = code->name, found.ours = code->ours;
    unlock(LOCK_BARRIER);
    if (is_glue) return NULL;
    found.opaque = found.ours && is_opaque(string_of(found.name));
    found.bypasses = frame_may_bypass_evaluator(frame);
    Subject *subject = code ? malloc(sizeof *subject) : NULL;
    if (subject) *subject = found;
    if (subject && map_put(&subjects, (uintptr_t)object, (uintptr_t)subject) &&
        code_extra_set(object, subject_slot, subject))
        return subject;
    forget(subject);
    views_fail(live_views, "a function could not be named, as memory ran out");
    return NULL;
}

static void decide(Subject *subject) {
    Text name = string_of(subject->name);
    Views matching = 0;
    EACH_VIEW(view, subject->ours || !subject->name ? 0 : live_views) {
        map_put(&view->seen, subject->name, true);
        if (!glob_matches(view->pattern.bytes, view->pattern.length, name.bytes, name.length)) continue;
        matching |= view_bit(view);
        if (view->of_lines) source_keep(view, subject->function, subject->code);
    }
    subject->decided_in = tracing_epoch;
    subject->hooked = subject->bypasses ? 0 : matching & hooked_views;
    subject->monitored = matching & ~subject->hooked;
    monitor_subject(subject);
}

const Subject *subject_decide(const Frame *frame) {
    if (!live_views) return &NOTHING;
    PyObject *type, *value, *traceback;
    int error = errno;
    PyErr_Fetch(&type, &value, &traceback);
    Subject *subject = code_extra(frame_code(frame), subject_slot);
    if (subject || (subject = meet(frame))) decide(subject);
    PyErr_Restore(type, value, traceback);
    errno = error;
    return subject ? subject : &NOTHING;
}

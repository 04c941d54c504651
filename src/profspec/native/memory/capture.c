// Opens and closes books. The hooks are in while any is open.
#include "module.h"

#include "memory/edges.h"
#include "memory/hooks.h"
#include "memory/imports.h"
#include "memory/intake.h"
#include "memory/mappings.h"
#include "memory/rows.h"

static bool hooked;
static int unreachable_libraries;

static void reset_in_child(void) {
    books = (Buffer){0};
    blocks_abandon();
    mappings_abandon();
    intake_adjust();
}

static void install_hooks(void) {
    observers[SLOT_MEMORY] = &memory_observer;
    python_hooks_install();
    unreachable_libraries = native_hooks_install();
    hooked = true;
}

static int remove_hooks(void) {
    hooked = false;
    python_hooks_remove();
    int unreachable = imports_restore();
    gate_drain();
    if (memory_lock()) {
        mappings_clear();
        memory_unlock();
    }
    return unreachable;
}

static PyObject *start(PyObject *module, PyObject *arguments) {
    PyObject *object, *arenas, *on_edge;
    long long stride;
    if (!PyArg_ParseTuple(arguments, "OLO!O", &object, &stride, &PyDict_Type, &arenas, &on_edge)) return NULL;
    Recorder *recorder = recorder_from(object);
    if (!recorder) return NULL;
    Book *book = calloc(1, sizeof *book);
    if (!book) return PyErr_NoMemory();
    book->whole = (Account){1, book};
    book->recorder = recorder;
    book->generation = memory_generation;
    book->arenas = arenas;
    book->on_edge = on_edge;
    sieve_reset(&book->sieve, stride);
    if (!hooked) install_hooks();
    book->peak_resident = resident_now();
    book->earlier_peak_resident = resident_peak();
    memcpy(book->peak_held, held_now().bytes, sizeof book->peak_held);
    book_note_level(book, clock_now());
    bool opened = memory_lock();
    if (opened) {
        opened = BUFFER_PUT(&books, Book *, book);
        memory_unlock();
    }
    if (!opened) {
        buffer_free(&book->levels);
        free(book);
        if (!books.length) remove_hooks();
        return PyErr_NoMemory();
    }
    recorder_retain(recorder);
    Py_INCREF(arenas);
    Py_INCREF(on_edge);
    intake_adjust();
    return PyLong_FromLong(unreachable_libraries);
}

static void close_book(Book *book) {
    book->recorder = NULL;
    BUFFER_EACH(Book *, entry, &books) {
        if (*entry != book) continue;
        books.length -= sizeof book;
        memmove(entry, books.bytes + books.length, sizeof book);
    }
    for (Site *site; (site = book->changed); site_release(site)) book->changed = site->next_changed;
    buffer_free(&book->levels);
    account_release(&book->whole);
    blocks_sweep();
}

static PyObject *stop(PyObject *module, PyObject *object) {
    Recorder *recorder = recorder_from(object);
    if (!recorder) return NULL;
    Book *book = book_of(recorder);  // A forked child has none.
    PyObject *arenas = book ? book->arenas : NULL, *on_edge = book ? book->on_edge : NULL;
    if (book) {
        rows_write(recorder, true);
        if (memory_lock()) {
            close_book(book);
            memory_unlock();
        }
        recorder_release(recorder);
        intake_adjust();
    }
    int unreachable = hooked && !books.length ? remove_hooks() : 0;
    Py_XDECREF(arenas);
    Py_XDECREF(on_edge);
    return PyLong_FromLong(unreachable);
}

static PyObject *hooks_are_reached(PyObject *module, PyObject *unused) {
    return PyBool_FromLong(python_hooks_are_reached());
}

int memory_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"start_memory", start, METH_VARARGS},
        {"stop_memory", stop, METH_O},
        {"memory_hooks_are_reached", hooks_are_reached, METH_NOARGS},
        {NULL},
    };
    guard_init(reset_in_child);
    intake_init();
    rows_init();
    edges_init();
    return PyModule_AddFunctions(module, functions);
}

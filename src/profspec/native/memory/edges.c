#include "module.h"

#include <sys/resource.h>

#include "memory/edges.h"
#include "memory/rows.h"
#include "record/audience.h"
#include "record/writer.h"

#define COLUMNS \
    "name:s time allocated_bytes allocations frees bytes_requested_in_use bytes_in_use peak_requested_bytes " \
    "peak_in_use_bytes process_requested_before process_requested_after process_in_use_before process_in_use_after " \
    "process_held_before process_held_after process_resident_before process_resident_after run op recursive"

static Table OP_MEMORY = {"op_memory", COLUMNS, "memory_events", DROP_AND_COUNT, FEED_MEMORY};
static Table RUN_MEMORY = {"run_memory", COLUMNS " has_sites"};

// An op, or a run.
typedef struct {
    void **slot;
    Run *run;
    const Span *op;
} Edge;

// Reading /proc costs far more than a short op. Without a page fault or a release, the figure cannot have moved far.
static int64_t resident_at_edge(void) {
    static int64_t resident, read_at, faults_then, held_then;
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    int64_t faults = usage.ru_minflt + usage.ru_majflt, held = held_now().bytes[ALLOCATORS], now = clock_now();
    if (faults != faults_then || held != held_then || held == ABSENT || now - read_at > MILLISECOND) {
        held_refresh();
        resident = resident_now();
        faults_then = faults;
        held_then = held;
        read_at = now;
    }
    return resident;
}

// A run's own book does not see the rest of the process.
static ProcessFigures process_figures(const Book *book, int64_t resident) {
    bool whole = !book->recorder->of_one_run;
    return (ProcessFigures){whole ? book->whole.tally.requested : ABSENT, whole ? book->whole.tally.in_use : ABSENT,
                            held_now().bytes[ALLOCATORS], resident};
}

static bool keeps(const Book *book, const Edge *edge) {
    return book->recorder && book_hears(book, edge->run) &&
           !(edge->op && recorder_mutes(book->recorder, edge->run));
}

// The one place where an observer runs Python. Books may open and close meanwhile, so hold none across it.
static void ask_arenas(const Edge *edge, bool begins) {
    static __thread bool asking;
    PyObject *type, *value, *traceback;
    bool any = false;
    BUFFER_EACH(Book *, book, &books) any |= PyDict_GET_SIZE((*book)->arenas) > 0;
    if (!any || asking) return;
    asking = true;
    PyErr_Fetch(&type, &value, &traceback);
    PyThreadState_EnterTracing(PyThreadState_Get());  // No debugger or tracer should see this.
    memory_thread.within = HEARD;  // These would be billed to the program's line.
    PyObject *listeners = PyList_New(0);
    BUFFER_EACH(Book *, book, &books)
        if (listeners && keeps(*book, edge)) PyList_Append(listeners, (*book)->on_edge);
    Text text = string_of(edge->op ? edge->op->name : edge->run->name);
    PyObject *name = PyUnicode_DecodeUTF8(text.bytes, (Py_ssize_t)text.length, "surrogatepass");
    memory_thread.within = OUTSIDE;
    for (Py_ssize_t index = 0; listeners && name && index < PyList_GET_SIZE(listeners) && !PyErr_Occurred(); index++)
        Py_XDECREF(PyObject_CallFunction(PyList_GET_ITEM(listeners, index), "OOLL", begins ? Py_True : Py_False, name,
                                         (long long)run_id(edge->run), (long long)(edge->op ? edge->op->id : 0)));
    // An observer cannot raise, and the program must not lose its Ctrl-C.
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
    Py_XDECREF(name);
    Py_XDECREF(listeners);
    PyThreadState_LeaveTracing(PyThreadState_Get());
    PyErr_Restore(type, value, traceback);
    asking = false;
}

static const Span *op_below(const Span *span) {
    for (span = span->strand ? span->below : NULL; span && span->is_region;) span = span->below;
    return span;
}

// The sites of runs wait in the book until a flush, so they count against the buffer. True if it is full.
static bool backlog_is_full(Book *book, Buffer *hurried) {
    size_t backlog = book->changed_count * SITE_ROW_BYTES, capacity = book->recorder->capacity;
    if (backlog * 4 >= capacity) BUFFER_PUT(hurried, Book *, book);
    return backlog >= capacity;
}

static void hurry(Book *book, const Edge *edge) {
    const Account *account = account_in(*edge->slot, book);
    lock(LOCK_ROWS);
    book->recorder->wants_flush = true;
    if (account && account->unwritten && !recorder_mutes(book->recorder, edge->run))
        recorder_count_loss(book->recorder, OP_MEMORY.family, "buffer full", 1, false);
    unlock(LOCK_ROWS);
    writer_wake();
}

static void begin(Edge edge) {
    if (!books.length) return;
    ask_arenas(&edge, true);
    int64_t resident = resident_at_edge();
    Buffer hurried = {0};
    if (!memory_lock()) return;
    BUFFER_EACH(Book *, entry, &books) {
        Book *book = *entry;
        if (!keeps(book, &edge)) continue;
        const Span *below = edge.op ? op_below(edge.op) : NULL;
        Account *outer = below ? account_in(below->slots[SLOT_MEMORY], book) : NULL;
        Account *account = edge.op ? account_open(edge.slot, book, outer) : account_of_run(book, edge.run);
        book->exhausted |= !account;
        if (!account) continue;
        account->before = process_figures(book, resident);
        if (!edge.op) account->unwritten |= backlog_is_full(book, &hurried);
    }
    memory_unlock();
    BUFFER_EACH(Book *, book, &hurried) hurry(*book, &edge);
    buffer_free(&hurried);
}

static bool is_recursive(const Span *op) {
    const Span *below = op_below(op);
    while (below && (below->name != op->name || !below->slots[SLOT_MEMORY])) below = op_below(below);
    return below;
}

static void write_row(const Edge *edge, const Account *account, int64_t resident) {
    if (!memory_lock()) return;
    Tally own = account->tally;
    ProcessFigures before = account->before, after = process_figures(account->book, resident);
    memory_unlock();
    const Span *op = edge->op;
    int64_t row[] = {op ? op->name : edge->run->name, clock_now(), own.allocated, own.allocations, own.frees,
                     own.requested, own.in_use, own.peak_requested, own.peak_in_use, before.requested, after.requested,
                     before.in_use, after.in_use, before.held, after.held, before.resident, after.resident,
                     run_id(edge->run), op ? op->id : 0, op && is_recursive(op), !account->unwritten};
    recorder_write(account->book->recorder, op ? &OP_MEMORY : &RUN_MEMORY, row);
}

static void end(Edge edge) {
    // Other threads only ever add to the front of the list, and books close with the GIL.
    const Account *first = books.length ? __atomic_load_n(edge.slot, __ATOMIC_ACQUIRE) : NULL;
    if (!first) return;
    int64_t resident = resident_at_edge();
    for (const Account *account = first; account; account = account->next)
        if (account->book->recorder && account->book->generation == memory_generation)
            write_row(&edge, account, resident);
    ask_arenas(&edge, false);
}

static void forget(void **slot) {
    if (!*slot || !memory_lock()) return;
    accounts_release(slot);
    memory_unlock();
}

static void op_begins(Track *track, Span *op) { begin((Edge){&op->slots[SLOT_MEMORY], op->run, op}); }

static void op_ends(Track *track, Span *op) {
    end((Edge){&op->slots[SLOT_MEMORY], op->run, op});
    forget(&op->slots[SLOT_MEMORY]);
}

static void run_begins(Run *run) { begin((Edge){&run->slots[SLOT_MEMORY], run}); }
static void run_ends(Run *run) { end((Edge){&run->slots[SLOT_MEMORY], run}); }
static void run_freed(Run *run) { forget(&run->slots[SLOT_MEMORY]); }

const Observer memory_observer = {op_begins, op_ends, run_begins, run_ends, .run_freed = run_freed};

void edges_init(void) {
    table_register(&OP_MEMORY);
    table_register(&RUN_MEMORY);
}

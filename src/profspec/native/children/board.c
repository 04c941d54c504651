// A page that a session shares with all its descendants. It posts orders there, and each child that has a seat
// answers when it has obeyed. A mapping, unlike a pipe, survives a child that closes every descriptor.
#include "module.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "children/board.h"
#include "support/clock.h"
#include "support/threads.h"

enum { SEATS = 4094 };

typedef struct {
    atomic_int pid;
    atomic_uint obeyed;
} Seat;

typedef struct {
    atomic_uint order;  // Counts flushes, and the end.
    atomic_int ended, keeper;
    Seat seats[SEATS];
} Page;

typedef struct Board {
    PyObject_HEAD
    Page *page;
    Seat *seat;
    PyObject *obey;  // NULL unless it is listed, and the list holds a reference to it.
    bool ends_with_keeper, running;
    atomic_bool stopping, dismissed;
    atomic_int tid;
    pthread_t thread;
    struct Board *next;
} Board;

static Board *listening;
static int parked;

static bool is_gone(int pid) { return kill(pid, 0) && errno == ESRCH; }
static unsigned own_bit(void) { return 1u << getpid() % 32; }

static void wake(Page *page, unsigned bits) {
    syscall(SYS_futex, &page->order, FUTEX_WAKE_BITSET, INT_MAX, NULL, NULL, bits);
}

static bool call_obey(Board *board, bool end) {
    if (!Py_IsInitialized()) return false;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *done = board->stopping ? NULL : PyObject_CallOneArg(board->obey, end ? Py_True : Py_False);
    // An error would only come again.
    bool obeyed = done ? done == Py_True : PyErr_Occurred() != NULL;
    PyErr_Clear();
    Py_XDECREF(done);
    PyGILState_Release(state);
    return obeyed;
}

static void *listen_for_orders(void *argument) {
    Board *board = argument;
    Page *page = board->page;
    board->tid = (int)syscall(SYS_gettid);
    prctl(PR_SET_NAME, "profspec-orders");
    for (Seat *seat; !board->stopping && !board->dismissed && (seat = RACY(board->seat));) {
        unsigned order = page->order;
        bool end = page->ended || (board->ends_with_keeper && is_gone(page->keeper));
        if (!end && order == seat->obeyed) {
            struct timespec until = {clock_now() / SECOND + 2, 0};
            syscall(SYS_futex, &page->order, FUTEX_WAIT_BITSET, order, &until, NULL, own_bit());
        } else if (!call_obey(board, end)) {
            clock_sleep(MILLISECOND);
        } else if (end) {
            board->dismissed = true;
        } else {
            seat->obeyed = order;
        }
    }
    return NULL;
}

static int launch(Board *board) {
    if (board->running || board->dismissed || parked) return 0;
    board->stopping = false;
    int error = thread_start(&board->thread, listen_for_orders, board);
    board->running = !error;
    return error;
}

// False if the thread cannot be stopped from here: this is that thread, or another is already stopping it.
static bool halt(Board *board) {
    if (!board->running) return true;
    if (pthread_equal(board->thread, pthread_self()) || atomic_exchange(&board->stopping, true)) return false;
    Py_BEGIN_ALLOW_THREADS
    for (; pthread_tryjoin_np(board->thread, NULL) == EBUSY; clock_sleep(50000)) wake(board->page, own_bit());
    await_thread_exit(board->tid);
    Py_END_ALLOW_THREADS
    board->running = false;
    return true;
}

static void unlist(Board *board) {
    Board **link = &listening;
    while (*link && *link != board) link = &(*link)->next;
    if (!*link) return;
    *link = board->next;
    Py_CLEAR(board->obey);
    Py_DECREF(board);
}

void boards_park(void) {
    parked++;
    // The list may change while the GIL is let go.
    for (Board *board = listening; board;) {
        if (!board->running || board->stopping || pthread_equal(board->thread, pthread_self())) {
            board = board->next;
            continue;
        }
        Py_INCREF(board);
        if (halt(board) && board->dismissed) unlist(board);
        Py_DECREF(board);
        board = listening;
    }
}

int boards_resume(void) {
    int failure = 0;
    if (parked) parked--;
    for (Board *board = listening; board; board = board->next) failure = launch(board) ?: failure;
    return failure;
}

// Their references are left, since no Python may run here.
void boards_forget(void) {
    for (Board *board = listening; board; board = board->next) {
        board->running = false;
        board->seat = NULL;
        board->obey = NULL;
    }
    listening = NULL;
    parked = 0;
}

#define BOARD ((Board *)self)

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    int fd, keeps;
    if (!PyArg_ParseTuple(arguments, "ip", &fd, &keeps)) return NULL;
    bool sized = !keeps || !ftruncate(fd, sizeof(Page));
    Page *page = sized ? mmap(NULL, sizeof(Page), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
    if (page == MAP_FAILED) return PyErr_SetFromErrno(PyExc_OSError);
    if (keeps) page->keeper = getpid();
    PyObject *self = type->tp_alloc(type, 0);
    if (self) BOARD->page = page;
    else munmap(page, sizeof(Page));
    return self;
}

static void destroy(PyObject *self) {
    munmap(BOARD->page, sizeof(Page));
    Py_TYPE(self)->tp_free(self);
}

static PyObject *post(PyObject *self, PyObject *end) {
    if (end == Py_True) BOARD->page->ended = true;
    unsigned order = ++BOARD->page->order;
    wake(BOARD->page, FUTEX_BITSET_MATCH_ANY);
    return PyLong_FromUnsignedLong(order);
}

static PyObject *awaited(PyObject *self, PyObject *argument) {
    unsigned order = (unsigned)PyLong_AsUnsignedLongMask(argument);
    PyObject *pids = PyList_New(0);
    for (Seat *seat = BOARD->page->seats; pids && seat < BOARD->page->seats + SEATS; seat++) {
        int pid = seat->pid;
        if (!pid || (!BOARD->page->ended && (int)(seat->obeyed - order) >= 0)) continue;
        if (is_gone(pid)) {
            atomic_compare_exchange_strong(&seat->pid, &pid, 0);
            continue;
        }
        PyObject *number = PyLong_FromLong(pid);
        if (!number || PyList_Append(pids, number) < 0) Py_CLEAR(pids);
        Py_XDECREF(number);
    }
    return pids;
}

static void leave_seat(Board *board) {
    if (board->seat) atomic_compare_exchange_strong(&board->seat->pid, &(int){getpid()}, 0);
    __atomic_store_n(&board->seat, NULL, __ATOMIC_RELAXED);
}

static PyObject *take_seat(PyObject *self, PyObject *unused) {
    Page *page = BOARD->page;
    BOARD->seat = NULL;
    for (int attempt = 0; !BOARD->seat && attempt < 2 * SEATS; attempt++) {
        Seat *seat = &page->seats[attempt % SEATS];
        int pid = seat->pid;
        bool free = !pid || (attempt >= SEATS && is_gone(pid));
        if (free && atomic_compare_exchange_strong(&seat->pid, &pid, getpid())) BOARD->seat = seat;
    }
    if (!BOARD->seat) return PyErr_Format(PyExc_OverflowError, "a session follows at most %d live children", SEATS);
    BOARD->seat->obeyed = page->order;
    // The keeper posts the end and then reads the seats, so one of the two sees the other.
    if (!page->ended) Py_RETURN_TRUE;
    leave_seat(BOARD);
    Py_RETURN_FALSE;
}

static PyObject *start_listening(PyObject *self, PyObject *arguments) {
    PyObject *obey;
    int ends_with_keeper;
    if (!PyArg_ParseTuple(arguments, "Op", &obey, &ends_with_keeper)) return NULL;
    if (BOARD->obey) return PyErr_Format(PyExc_RuntimeError, "the board already has a listener");
    BOARD->obey = Py_NewRef(obey);
    BOARD->ends_with_keeper = ends_with_keeper;
    BOARD->dismissed = false;
    BOARD->next = listening;
    listening = (Board *)Py_NewRef(self);
    if (!(errno = launch(BOARD))) Py_RETURN_NONE;
    PyErr_SetFromErrno(PyExc_OSError);
    unlist(BOARD);
    return NULL;
}

static PyObject *stop_listening(PyObject *self, PyObject *unused) {
    BOARD->dismissed = true;
    if (halt(BOARD)) unlist(BOARD);
    Py_RETURN_NONE;
}

static PyObject *leave(PyObject *self, PyObject *unused) {
    leave_seat(BOARD);
    Py_RETURN_NONE;
}

// A Python that was built for an old C library lacks os.memfd_create.
static PyObject *memory_file(PyObject *module, PyObject *unused) {
    enum { CLOSE_ON_EXEC = 1 };
    long fd = syscall(SYS_memfd_create, "profspec-children", CLOSE_ON_EXEC);
    return fd < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(fd);
}

static PyObject *free_range(PyObject *module, PyObject *arguments) {
    int fd;
    long long start, end;
    if (!PyArg_ParseTuple(arguments, "iLL", &fd, &start, &end)) return NULL;
    return PyBool_FromLong(!fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, end - start));
}

static PyTypeObject BoardType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "profspec.native._native.Board",
    .tp_basicsize = sizeof(Board),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_methods = (PyMethodDef[]){
        {"post", post, METH_O},
        {"awaited", awaited, METH_O},
        {"take_seat", take_seat, METH_NOARGS},
        {"leave_seat", leave, METH_NOARGS},
        {"listen", start_listening, METH_VARARGS},
        {"stop_listening", stop_listening, METH_NOARGS},
        {NULL},
    },
};

int boards_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"memory_file", memory_file, METH_NOARGS},
        {"free_range", free_range, METH_VARARGS},
        {NULL},
    };
    return PyModule_AddType(module, &BoardType) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}

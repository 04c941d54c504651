#include "record/writer.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "record/audience.h"
#include "support/clock.h"

static const struct {
    int number;
    const char *name;
} ENDING_SIGNALS[] = {{SIGTERM, "SIGTERM"}, {SIGHUP, "SIGHUP"}, {SIGQUIT, "SIGQUIT"}, {SIGINT, "SIGINT"}};
enum { SIGNAL_COUNT = sizeof ENDING_SIGNALS / sizeof *ENDING_SIGNALS };

static void serve(void);
static Background writer = {"profspec-writer", serve};
static atomic_int ending_signal;
static pid_t watched_process;
static int watchers;
static struct sigaction displaced;  // For SIGTERM. Without SA_SIGINFO, there is none.
static siginfo_t termination;

static void die_of(int number) {
    if (number == SIGTERM && displaced.sa_flags & SA_SIGINFO) displaced.sa_sigaction(number, &termination, NULL);
    signal(number, SIG_DFL);
    kill(getpid(), number);
}

// Python cannot see this handler, so signal.getsignal still answers SIG_DFL.
static void on_signal(int number, siginfo_t *info, void *context) {
    int error = errno;
    // A library that chains to this handler may pass the number alone.
    if (number == SIGTERM && displaced.sa_flags & SA_SIGINFO) termination = *info;
    if (getpid() != watched_process || !writer.wanted || atomic_exchange(&ending_signal, number)) {
        die_of(number);
    } else {
        writer_wake();
        // The program should not run on, but this thread may hold a lock that the writer needs.
        clock_sleep(SECOND / 2);
    }
    errno = error;
}

static void set_handlers(bool over_handler) {
    static const struct sigaction OURS = {.sa_sigaction = on_signal, .sa_flags = SA_RESTART | SA_SIGINFO}, DEFAULT;
    watched_process = getpid();
    for (int index = 0; index < SIGNAL_COUNT; index++) {
        int number = ENDING_SIGNALS[index].number;
        struct sigaction now;
        sigaction(number, NULL, &now);
        if (now.sa_sigaction == on_signal) {
            if (!watchers) sigaction(number, number == SIGTERM ? &displaced : &DEFAULT, NULL);
        } else if (watchers && (now.sa_handler == SIG_DFL || (over_handler && number == SIGTERM))) {
            if (number == SIGTERM) displaced = now.sa_handler == SIG_DFL ? DEFAULT : now;
            sigaction(number, &OURS, NULL);
        }
    }
}

void writer_watch_signals(bool watch) {
    watchers += watch ? 1 : -1;
    set_handlers(false);
}

void writer_watch_again(bool over_handler) { set_handlers(over_handler); }

void writer_forget_signals(void) {
    watchers = ending_signal = 0;
    set_handlers(false);
}

const sigset_t *writer_ending_signals(void) {
    static sigset_t signals;
    for (int index = 0; index < SIGNAL_COUNT; index++) sigaddset(&signals, ENDING_SIGNALS[index].number);
    return &signals;
}

static const char *name_of(int number) {
    int index = 0;
    while (index < SIGNAL_COUNT - 1 && ENDING_SIGNALS[index].number != number) index++;
    return ENDING_SIGNALS[index].name;
}

// Flushes the recorders that are due, or with a signal, finishes them all. Returns when to look again.
static int64_t make_round(Buffer *due, int signal) {
    int64_t now = clock_now(), next = now + 3600 * SECOND;
    due->length = 0;
    lock(LOCK_ROWS);
    BUFFER_EACH(Recorder *, entry, &open_recorders) {
        Recorder *recorder = *entry;
        if (!recorder->served || (recorder->paced && recorder->outbox_full)) continue;
        if (!recorder->flush_due) recorder->flush_due = recorder->began + recorder->flush_interval;
        if (signal || recorder->wants_flush || now >= recorder->flush_due) {
            recorder->flush_due = now + recorder->flush_interval;
            if (BUFFER_PUT(due, Recorder *, recorder)) recorder_retain(recorder);
        }
        if (recorder->flush_due < next) next = recorder->flush_due;
    }
    unlock(LOCK_ROWS);
    BUFFER_EACH(Recorder *, entry, due) {
        if (signal) recorder_finish(*entry, name_of(signal));
        else recorder_flush(*entry, FLUSH_PERIODIC);
        recorder_release(*entry);
    }
    return next;
}

static void serve(void) {
    Buffer due = {0};
    while (!ending_signal && background_wait(&writer, make_round(&due, 0))) continue;
    if (ending_signal) {
        make_round(&due, ending_signal);
        die_of(ending_signal);
    }
    buffer_free(&due);
}

int writer_start(void) { return background_start(&writer); }

void writer_stop(void) {
    background_stop(&writer);
    if (ending_signal) die_of(ending_signal);
}

void writer_wake(void) { bell_ring(&writer.bell); }

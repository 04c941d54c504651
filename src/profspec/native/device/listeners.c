// The life of listeners, and the functions that backends/device/library.py calls.
#include "device/listeners.h"

#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "device/spool.h"
#include "support/clock.h"

static const Source *const SOURCES[API_COUNT] = {&opencl_source, &cuda_source};

const Host *host;
Listener *listeners;
_Atomic int64_t families_wanted[API_COUNT];
static pthread_mutex_t delivery_lock = PTHREAD_MUTEX_INITIALIZER;
static __thread int64_t own_thread;

Origin origin_here(void) {
    if (!own_thread) own_thread = syscall(SYS_gettid);
    Origin origin = {.thread = own_thread};
    if (host) host->find_run(&origin);
    origin.time = clock_now();
    return origin;
}

void origin_release(Origin *origin) {
    if (origin->run) host->release_run(origin->run);
    origin->run = NULL;
}

// Whoever holds this may wait for a sink, so the program's threads only ever try for it.
static bool try_delivery(void) { return !pthread_mutex_trylock(&delivery_lock); }
static void end_delivery(void) { pthread_mutex_unlock(&delivery_lock); }

void listeners_collect(Api api) {
    if (!try_delivery()) return;
    SOURCES[api]->collect(false);
    end_delivery();
}

static int retune(Api api) {
    int64_t families = 0;
    for (Listener *listener = listeners; listener; listener = listener->next)
        if (listener->api == api) families |= listener->request.families;
    families_wanted[api] = families;
    return SOURCES[api]->retune(families);
}

static void discard(Listener *listener) {
    lock_state();
    Listener **link = &listeners;
    while (*link != listener) link = &(*link)->next;
    *link = listener->next;
    unlock_state();
    retune(listener->api);
    map_free(&listener->described);
    free(listener);
}

Listener *listener_open(Api api, const Request *request, const Outlet *outlet, void *recorder, int *error) {
    size_t pattern_length = request->pattern_length < 0 ? 0 : (size_t)request->pattern_length;
    Listener *listener = malloc(sizeof *listener + pattern_length);
    *error = -1;
    if (!listener) return NULL;
    int outlet_index = host && outlet == &host->outlet ? 0 : 1 + (int)api;
    *listener = (Listener){api, *request, outlet, recorder, outlet_index, clock_now()};
    if (pattern_length) listener->request.pattern = memcpy(listener + 1, request->pattern, pattern_length);
    pthread_mutex_lock(&delivery_lock);
    lock_state();
    listener->next = listeners;
    listeners = listener;
    unlock_state();
    if ((*error = retune(api))) discard(listener);
    end_delivery();
    return *error ? NULL : listener;
}

typedef struct {
    const Listener *listener;
    int64_t until;
    Buffer commands;  // Copies. Their runs stay alive while the delivery lock is held.
} Awaited;

static void note_if_awaited(const Command *command, void *argument) {
    Awaited *awaited = argument;
    if (command->origin.time <= awaited->until && listener_awaits(awaited->listener, command))
        buffer_append(&awaited->commands, command, sizeof *command);
}

static Buffer awaited_by(const Listener *listener, int64_t until) {
    Awaited awaited = {listener, until};
    SOURCES[listener->api]->each_pending(note_if_awaited, &awaited);
    return awaited.commands;
}

void listener_drain(Listener *listener) {
    int64_t began = clock_now();
    size_t left;
    for (bool hurry = false;; hurry = true) {
        pthread_mutex_lock(&delivery_lock);
        int64_t looked = clock_now();
        SOURCES[listener->api]->collect(hurry);
        Buffer commands = awaited_by(listener, began);
        end_delivery();
        left = BUFFER_COUNT(&commands, Command);
        buffer_free(&commands);
        int64_t waited = looked - began;
        if (!left || (hurry && waited > listener->request.patience)) break;
        if (hurry) clock_sleep(20000 + (waited < 100 * MILLISECOND ? waited / 20 : 5 * MILLISECOND));
    }
    if (!left) return;
    char message[160];
    snprintf(message, sizeof message, "%s: gave up waiting after %g s, with device commands unfinished: %zu",
             api_name(listener->api)->text.bytes, (double)listener->request.patience / SECOND, left);
    listener->outlet->report_problem(listener->recorder, message);
}

// With the delivery lock.
static void settle(Listener *listener) {
    SOURCES[listener->api]->collect(false);
    Buffer commands = awaited_by(listener, INT64_MAX);
    BUFFER_EACH(Command, command, &commands) listener_miss(listener, command);
    buffer_free(&commands);
    if (listener->failure) listener->outlet->fail(listener->recorder, listener->failure);
    listener->request.families = 0;
}

void listener_close(Listener *listener) {
    pthread_mutex_lock(&delivery_lock);
    settle(listener);
    discard(listener);
    end_delivery();
}

static void before_flush(void *recorder, bool last) {
    bool heard[API_COUNT] = {false}, any = false;
    lock_state();
    for (Listener *listener = listeners; listener; listener = listener->next)
        if (listener->recorder == recorder) any = heard[listener->api] = true;
    unlock_state();
    if (!last) {
        for (Api api = 0; api < API_COUNT; api++)
            if (heard[api]) listeners_collect(api);
        return;
    }
    // A signal is ending the process, and may have stopped the thread that holds the lock.
    for (int tries = 0; any && !try_delivery(); tries++) {
        if (tries == 200) return host->outlet.fail(recorder, "a signal came while device records were being written");
        clock_sleep(MILLISECOND);
    }
    if (!any) return;
    for (Listener *listener = listeners; listener; listener = listener->next)
        if (listener->recorder == recorder) settle(listener);
    end_delivery();
}

static void after_fork_in_child(void) {
    delivery_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    unlock_state();
    listeners = NULL;
    own_thread = 0;
    spools_forget();
    for (Api api = 0; api < API_COUNT; api++) {
        families_wanted[api] = 0;
        SOURCES[api]->forget();
    }
}

__attribute__((constructor)) static void on_load(void) {
    pthread_atfork(lock_state, unlock_state, after_fork_in_child);
}

EXPORTED BeforeFlush profspec_connect(const Host *lent) {
    for (int index = 0; index < TABLE_COUNT; index++)
        if (!lent->register_table(&device_tables[index])) return NULL;
    host = lent;
    return before_flush;
}

EXPORTED Listener *profspec_listen(int api, const Request *request, void *recorder, int *error) {
    return listener_open((Api)api, request, &host->outlet, recorder, error);
}

EXPORTED void profspec_drain(Listener *listener) { listener_drain(listener); }
EXPORTED void profspec_close(Listener *listener) { listener_close(listener); }

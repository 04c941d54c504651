// A listener is one session's interest in one API. Sources gather finished work; listeners turn it into rows.
#pragma once

#include "device/catalog.h"
#include "support/map.h"

// What a session asks for. backends/device/library.py declares the same structure.
typedef struct {
    int64_t families;
    int64_t command_buffer_id, device, queue;  // The filter's; -1 where it has none.
    int64_t patience, flush_interval;
    int64_t pattern_length;  // -1 if it has none.
    const char *pattern;
} Request;

typedef struct Listener {
    Api api;
    Request request;
    const Outlet *outlet;
    void *recorder;
    int outlet_index;  // In `Name.ids`.
    int64_t since;
    Map described;
    const char *failure;  // Told at the end, so that the records that can be had are kept.
    struct Listener *next;
} Listener;

typedef struct {
    Api api;
    int table;  // DISPATCH, TRANSFER or LAUNCH.
    Name *name, *queue_name;
    Origin origin;  // Its time is ABSENT if the call that enqueued it was not seen.
    int64_t item, queue, command_buffer_id;
    int64_t amount;  // Work items, bytes or commands.
    int64_t buffer;
    const Description *device, *code;
    int64_t start, wall, error;
} Command;

typedef struct {
    Api api;
    Origin origin;  // Of the allocation.
    int64_t id, bytes;
    const Description *device;  // NULL if it belongs to several.
} Allocation;

// An API's side. All are called with the delivery lock.
typedef struct {
    int (*retune)(int64_t families);  // What is wanted has changed. 0, or the API's error if it cannot be had.
    void (*collect)(bool hurry);      // Delivers what has finished; with `hurry`, also urges the rest on.
    // Visits what the last `collect` left unfinished.
    void (*each_pending)(void (*visit)(const Command *, void *), void *argument);
    void (*forget)(void);  // In a forked child, where the driver must not be touched.
} Source;

extern const Source opencl_source, cuda_source;
extern const Host *host;  // NULL unless a session has begun in this process.

extern _Atomic int64_t families_wanted[API_COUNT];
Origin origin_here(void);
void origin_release(Origin *origin);

// With the delivery lock.
void deliver(const Command *command);
void deliver_abandoned(const Command *command);  // It failed, and never ran.
void deliver_untimed(const Command *command, const char *cause);  // It ran, but its times cannot be known.
void deliver_description(const Command *command, const Description *description);
void deliver_memory(const Allocation *allocation, Name *event, int64_t time, int64_t thread);
void deliver_failure(Api api, const char *cause, int64_t lost);  // Of any family.

// Without it. `listener_open` gives NULL and an error: the API's, or -1 if memory ran out.
Listener *listener_open(Api api, const Request *request, const Outlet *outlet, void *recorder, int *error);
void listener_drain(Listener *listener);  // Waits for its work, and says so if its patience runs out.
void listener_close(Listener *listener);
void listeners_collect(Api api);  // Unless someone else is at it.

// For rows.c.
extern Listener *listeners;  // Changed with both locks, so either is enough to read it.
bool listener_awaits(const Listener *listener, const Command *command);
void listener_miss(Listener *listener, const Command *command);  // It will not hear how this one ends.

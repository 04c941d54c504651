// What the parts of the OpenCL layer share.
#pragma once

#include "device/listeners.h"
#include "device/opencl/api.h"
#include "device/timebase.h"

extern Functions next;  // The loader's, or the next layer's.

// Each part fills in the functions that it stands in for.
void wrap_queues(Functions *ours);
void wrap_kernels(Functions *ours);
void wrap_buffers(Functions *ours);
void wrap_commands(Functions *ours);
void wrap_extensions(Functions *ours);

typedef struct {
    Description description;
    cl_platform_id platform;
    bool has_wait_lists;                 // OpenCL 1.2 or later.
    _Atomic int64_t queues, command_buffers;  // How many have been made.
    Timebase timebase;                   // Guarded by the delivery lock.
} Device;

typedef struct {
    atomic_int references;
    Device *device;
    int64_t ordinal;
    Name *name;
    bool in_order;
    bool forced;             // The program did not ask for profiling, and must not see it.
    _Atomic int64_t activity;  // Goes up at the start and at the end of each enqueue.
    // Guarded by the delivery lock.
    uint64_t stalled_in;
    int64_t last_device_end, last_host_end;
    size_t given_size;  // The list of properties as the program gave it.
    cl_ulong given[];
} Queue;

Device *device_for(cl_device_id id);  // NULL if the driver will not describe it.
Queue *queue_retain(cl_command_queue id);  // NULL if the layer did not see it made.
void queue_release(Queue *queue);
cl_int answer(const void *bytes, size_t length, size_t room, void *value, size_t *size);  // As clGet...Info does.

const Description *kernel_description(cl_kernel kernel);  // NULL if the driver will not describe it.
static inline Name *kernel_name(const Description *kernel) {
    return kernel ? (Name *)kernel->row[2] : NAME("<unnamed>");
}

int64_t buffer_id(const void *handle);  // 0 if the layer did not see it made.
void buffers_collect(void);
void buffers_forget(void);

typedef struct Recorded {
    Description description;
    int table;
    const Description *kernel;
    struct Recorded *before;
} Recorded;

// A command that is being enqueued, and then waits in the list of those that have not finished.
typedef struct {
    Command command;
    Queue *queue;
    cl_command_queue queue_id;
    cl_event event, opening;  // A launch is timed from the end of a marker before it.
    int64_t returned;
    bool blocked;  // The call returned only once the command had ended.
    const char *untimed;       // Why its times would mislead.
    const Recorded *recorded;  // The last command of a launch.
} Submission;

// False if nobody listens. Otherwise `*event` now points somewhere, even if the program wants no event.
bool submission_begin(Submission *submission, cl_command_queue queue, cl_event **event);
bool submission_returned(Submission *submission, cl_int status);  // False, and it is over, if the call failed.
void submission_keep(Submission *submission, cl_event *event);   // Once the command has its table and name.

// Commands that have been enqueued, until their events give their times. Events are polled, by later enqueues and by
// flushes: a callback costs the driver more, and may still be on its way when clFinish has returned.
#include <errno.h>

#include "device/opencl/layer.h"
#include "support/clock.h"

// So few that collecting them fits in the time that the device takes to start the newest.
enum { COLLECT_AT_COMMANDS = 4 };

static Buffer arrived;         // Of Submission. Guarded by the state lock.
static size_t collect_at = COLLECT_AT_COMMANDS;  // Likewise.
static Buffer waiting, spare;  // Guarded by the delivery lock.

bool submission_begin(Submission *submission, cl_command_queue id, cl_event **event) {
    if (!(families_wanted[OPENCL] & ~MEMORY_EVENTS)) return false;
    Queue *queue = queue_retain(id);
    *submission = (Submission){.command = {OPENCL, .queue = ABSENT}, .queue = queue, .queue_id = id};
    if (!*event) *event = &submission->event;
    if (queue) queue->activity++;
    submission->command.origin = origin_here();
    return true;
}

static void release(Submission *submission) {
    if (submission->event) next.clReleaseEvent(submission->event);
    if (submission->opening) next.clReleaseEvent(submission->opening);
    origin_release(&submission->command.origin);
    queue_release(submission->queue);
}

bool submission_returned(Submission *submission, cl_int status) {
    submission->returned = clock_now();
    if (submission->queue) submission->queue->activity++;
    if (!status) return true;
    submission->event = NULL;
    release(submission);
    return false;
}

void submission_keep(Submission *submission, cl_event *event) {
    int error = errno;
    Command *command = &submission->command;
    Queue *queue = submission->queue;
    if (event != &submission->event) next.clRetainEvent(submission->event = *event);
    command->item = next_id();
    if (queue) {
        command->device = &queue->device->description;
        command->queue = queue->ordinal;
        command->queue_name = queue->name;
    } else {
        submission->untimed = "opencl: commands went to a queue that was made in a way that the layer does not see";
    }
    lock_state();
    bool kept = buffer_append(&arrived, submission, sizeof *submission);
    bool many = BUFFER_COUNT(&arrived, Submission) >= collect_at;
    unlock_state();
    if (!kept) release(submission);
    if (many) listeners_collect(OPENCL);
    errno = error;
}

static int64_t time_of(cl_event event, cl_uint what) {
    cl_ulong time;
    return next.clGetEventProfilingInfo(event, what, sizeof time, &time, NULL) ? 0 : (int64_t)time;
}

static bool place_on_host_clock(Submission *submission) {
    Command *command = &submission->command;
    Queue *queue = submission->queue;
    cl_event opening = submission->opening, event = submission->event;
    int64_t queued = time_of(opening ? opening : event, CL_PROFILING_COMMAND_QUEUED);
    int64_t start = opening ? time_of(opening, CL_PROFILING_COMMAND_END) : time_of(event, CL_PROFILING_COMMAND_START);
    int64_t end = time_of(event, CL_PROFILING_COMMAND_END);
    if (!queued || !start || end < start) return false;
    // The driver stamps a command as queued during the call that enqueues it.
    int64_t latest = submission->returned - (submission->blocked ? timebase_at_least(end - queued) : 0);
    timebase_observe(&queue->device->timebase, command->origin.time, queued,
                     latest > command->origin.time ? latest : submission->returned);
    int64_t mapped = timebase_map(&queue->device->timebase, start, &command->error), earliest = command->origin.time;
    // A change of the offset must not make commands overlap that the device ran one after the other.
    if (queue->in_order && start >= queue->last_device_end && queue->last_host_end > earliest)
        earliest = queue->last_host_end;
    command->start = mapped > earliest ? mapped : earliest;
    command->error += command->start - mapped;
    command->wall = end - start;
    if (end > queue->last_device_end) {
        queue->last_device_end = end;
        queue->last_host_end = command->start + command->wall;
    }
    return true;
}

static void deliver_recorded(const Submission *launch) {
    for (const Recorded *recorded = launch->recorded; recorded; recorded = recorded->before) {
        Command command = launch->command;
        command.table = recorded->table;
        command.name = (Name *)recorded->description.row[4];
        deliver_description(&command, &recorded->description);
        deliver_description(&command, recorded->kernel);
        deliver_untimed(&command, "opencl: the program launched a command buffer, and OpenCL gives no times for the "
                                  "commands in one; select command_region_events without dispatch_events and "
                                  "device_queue_events, or leave them out with capture_filter");
    }
}

static void finish(Submission *submission, cl_int status) {
    if (status != CL_COMPLETE && submission->queue) {
        submission->command.start = clock_now();
        deliver_abandoned(&submission->command);
    } else if (!submission->untimed && place_on_host_clock(submission)) {
        deliver(&submission->command);
    } else {
        deliver_untimed(&submission->command,
                        submission->untimed ? submission->untimed : "opencl: the driver gave no times for a command");
    }
    if (status == CL_COMPLETE) deliver_recorded(submission);
    release(submission);
}

static void take_arrivals(void) {
    lock_state();
    Buffer taken = arrived;
    arrived = spare;
    unlock_state();
    if (!buffer_append(&waiting, taken.bytes, taken.length) || taken.exhausted)
        deliver_failure(OPENCL, "memory ran out", 1);
    spare = (Buffer){taken.bytes, 0, taken.capacity};
}

static void collect(bool hurry) {
    static uint64_t round;
    round++;
    take_arrivals();
    Submission *kept = (Submission *)waiting.bytes;
    BUFFER_EACH(Submission, submission, &waiting) {
        Queue *queue = submission->queue;
        cl_int status = CL_QUEUED;
        if (!queue || queue->stalled_in != round) {
            cl_int failure =
                next.clGetEventInfo(submission->event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
            if (failure) status = CL_COMPLETE;  // Its times will be found missing.
            if (hurry && status == CL_QUEUED) next.clFlush(submission->queue_id);
            if (queue && queue->in_order && status > CL_COMPLETE) queue->stalled_in = round;
        }
        if (status > CL_COMPLETE) *kept++ = *submission;
        else finish(submission, status);
    }
    size_t left = (size_t)(kept - (Submission *)waiting.bytes);
    waiting.length = left * sizeof *kept;
    lock_state();
    collect_at = left > COLLECT_AT_COMMANDS ? left : COLLECT_AT_COMMANDS;  // So a long backlog is seldom walked.
    unlock_state();
    buffers_collect();
}

static void each_pending(void (*visit)(const Command *, void *), void *argument) {
    BUFFER_EACH(Submission, submission, &waiting) visit(&submission->command, argument);
}

static int retune(int64_t families) {
    if (families) return 0;
    take_arrivals();
    BUFFER_EACH(Submission, submission, &waiting) release(submission);
    buffer_free(&waiting);
    return 0;
}

static void forget(void) {
    arrived = waiting = spare = (Buffer){0};
    buffers_forget();
}

const Source opencl_source = {retune, collect, each_pending, forget};

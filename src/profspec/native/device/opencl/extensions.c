// cl_khr_command_buffer, whose functions a program asks the driver for by name.
//
// The commands in a buffer have no events, and the event of a launch may cover only its tail, as PoCL's does.
// So a launch is timed from the end of a marker before it, which is true as long as the queue runs nothing in between.
#include "device/opencl/layer.h"

typedef struct {
    Device *device;
    cl_command_queue queue;
    int64_t id, count;
    const Recorded *last;
    EnqueueCommandBuffer enqueue;
} CommandBuffer;

static Map command_buffers;  // By handle. Their members are guarded by the state lock too.

static CommandBuffer look_up(const void *handle) {
    lock_state();
    CommandBuffer *found = (CommandBuffer *)map_get(&command_buffers, (uintptr_t)handle);
    CommandBuffer copy = found ? *found : (CommandBuffer){0};
    unlock_state();
    return copy;
}

static cl_command_buffer_khr create(cl_uint count, const cl_command_queue *queues, const cl_ulong *properties,
                                    cl_int *status) {
    Queue *queue = count && queues ? queue_retain(queues[0]) : NULL;
    Device *device = queue ? queue->device : NULL;
    queue_release(queue);
    CreateCommandBuffer real =
        device ? next.clGetExtensionFunctionAddressForPlatform(device->platform, "clCreateCommandBufferKHR") : NULL;
    CommandBuffer *buffer = real ? malloc(sizeof *buffer) : NULL;
    if (!buffer && status) *status = real ? CL_OUT_OF_HOST_MEMORY : CL_INVALID_VALUE;
    cl_command_buffer_khr handle = buffer ? real(count, queues, properties, status) : NULL;
    if (!handle) {
        free(buffer);
        return NULL;
    }
    *buffer = (CommandBuffer){device, queues[0], ++device->command_buffers, 0, NULL,
        next.clGetExtensionFunctionAddressForPlatform(device->platform, "clEnqueueCommandBufferKHR")};
    if (count > 1) buffer->queue = NULL;
    lock_state();
    free((void *)map_take(&command_buffers, (uintptr_t)handle));
    map_put(&command_buffers, (uintptr_t)handle, (uintptr_t)buffer);
    unlock_state();
    return handle;
}

static cl_int launch(cl_uint count, cl_command_queue *queues, cl_command_buffer_khr handle, EVENTS) {
    CommandBuffer buffer = look_up(handle);
    if (!buffer.enqueue) return CL_INVALID_COMMAND_BUFFER_KHR;
    cl_command_queue id = count == 1 && queues && buffer.queue ? queues[0] : buffer.queue;
    Submission submission;
    if (!submission_begin(&submission, id, &event)) return buffer.enqueue(count, queues, handle, PASS_EVENTS);
    Queue *queue = submission.queue;
    int64_t activity = queue ? queue->activity : 0;
    if (queue && queue->in_order) next.clEnqueueMarkerWithWaitList(id, waits, wait_list, &submission.opening);
    cl_int status = buffer.enqueue(count, queues, handle, PASS_EVENTS);
    if (!submission.opening || queue->activity != activity)
        submission.untimed = "opencl: a command buffer can only be timed on one in-order queue, to which no other "
                             "thread is enqueuing at that moment";
    if (!submission_returned(&submission, status)) return status;
    submission.command.table = LAUNCH;
    submission.command.name = NAME("command_buffer");
    submission.command.command_buffer_id = buffer.id;
    submission.command.amount = buffer.count;
    submission.recorded = buffer.last;
    submission_keep(&submission, event);
    return status;
}

static void note_recorded(void *handle, Name *name, const Description *kernel) {
    Recorded *recorded = malloc(sizeof *recorded);
    lock_state();
    CommandBuffer *buffer = (CommandBuffer *)map_get(&command_buffers, (uintptr_t)handle);
    if (buffer && recorded) {
        *recorded = (Recorded){
            {&device_tables[RECORDED], {(int64_t)api_name(OPENCL), buffer->device->description.row[1], buffer->id,
                                        buffer->count++, (int64_t)(name ? name : kernel_name(kernel))}},
            name ? TRANSFER : DISPATCH, kernel, (Recorded *)buffer->last};
        buffer->last = recorded;
    }
    unlock_state();
    if (!buffer) free(recorded);
}

// The extension is provisional, and its versions differ in these functions' parameters. All are integers or pointers,
// one word each, and the caller removes them: so passing on more words than any version has suits them all.
#define WORDS void *a, void *b, void *c, void *d, void *e, void *f, void *g, void *h, void *i, void *j, void *k, \
              void *l, void *m, void *n, void *o, void *p
#define PASS_WORDS a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p

static cl_int record(const char *function, Name *name, WORDS) {
    Device *device = look_up(a).device;
    cl_int (*real)(WORDS) = device ? next.clGetExtensionFunctionAddressForPlatform(device->platform, function) : NULL;
    cl_int status = real ? real(PASS_WORDS) : CL_INVALID_COMMAND_BUFFER_KHR;
    if (!status) note_recorded(a, name, name ? NULL : kernel_description(d));
    return status;
}

#define RECORDINGS(X)                                        \
    X(clCommandNDRangeKernelKHR, NULL)                       \
    X(clCommandBarrierWithWaitListKHR, NAME("barrier"))      \
    X(clCommandCopyBufferKHR, NAME("copy_on_device"))        \
    X(clCommandCopyBufferRectKHR, NAME("copy_on_device"))    \
    X(clCommandCopyBufferToImageKHR, NAME("copy_on_device")) \
    X(clCommandCopyImageKHR, NAME("copy_on_device"))         \
    X(clCommandCopyImageToBufferKHR, NAME("copy_on_device")) \
    X(clCommandFillBufferKHR, NAME("fill"))                  \
    X(clCommandFillImageKHR, NAME("fill"))                   \
    X(clCommandSVMMemcpyKHR, NAME("copy_shared"))            \
    X(clCommandSVMMemFillKHR, NAME("fill"))

#define DEFINE(function, name) static cl_int on_##function(WORDS) { return record(#function, name, PASS_WORDS); }
RECORDINGS(DEFINE)

static void *stand_in(const char *name, void *real) {
    if (!real || !name) return real;
#define MATCH(function, ...) if (!strcmp(name, #function)) return on_##function;
    RECORDINGS(MATCH)
    if (!strcmp(name, "clCreateCommandBufferKHR")) return create;
    return strcmp(name, "clEnqueueCommandBufferKHR") ? real : launch;
}

static void *address_for_platform(cl_platform_id platform, const char *name) {
    return stand_in(name, next.clGetExtensionFunctionAddressForPlatform(platform, name));
}

static void *address(const char *name) { return stand_in(name, next.clGetExtensionFunctionAddress(name)); }

void wrap_extensions(Functions *ours) {
    ours->clGetExtensionFunctionAddressForPlatform = address_for_platform;
    ours->clGetExtensionFunctionAddress = address;
}

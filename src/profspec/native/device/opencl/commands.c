// Stands in for each function that enqueues a command. Arguments are only looked at once the driver has taken them.
#include "device/opencl/layer.h"

static int64_t product(const size_t *sizes, cl_uint count) {
    int64_t all = sizes ? 1 : 0;
    for (cl_uint index = 0; sizes && index < count; index++) all *= (int64_t)sizes[index];
    return all;
}

static int64_t image_bytes(cl_mem image, const size_t *region) {
    size_t element;
    if (next.clGetImageInfo(image, CL_IMAGE_ELEMENT_SIZE, sizeof element, &element, NULL)) return ABSENT;
    return product(region, 3) * (int64_t)element;
}

static void as_kernel(Command *command, cl_kernel kernel, int64_t work_items) {
    command->table = DISPATCH;
    command->code = kernel ? kernel_description(kernel) : NULL;
    command->name = kernel ? kernel_name(command->code) : NAME("<native kernel>");
    command->amount = work_items;
}

static void as_transfer(Command *command, Name *name, const void *buffer, int64_t bytes) {
    command->table = TRANSFER;
    command->name = name;
    command->buffer = buffer ? buffer_id(buffer) : 0;
    command->amount = bytes;
}

#define KERNEL_OF(kernel, work_items) as_kernel(&submission.command, kernel, work_items)
#define MOVES(name, buffer, bytes) as_transfer(&submission.command, NAME(name), buffer, (int64_t)(bytes))
#define BARE(...) __VA_ARGS__

// Each function, what it is, its parameters between the queue and the events, and their names.
#define COMMANDS(X)                                                                                                    \
    X(clEnqueueNDRangeKernel, KERNEL_OF(kernel, product(global, rank)),                                                \
      (cl_kernel kernel, cl_uint rank, SIZES offset, SIZES global, SIZES local, ),                                     \
      (kernel, rank, offset, global, local, ))                                                                         \
    X(clEnqueueTask, KERNEL_OF(kernel, 1), (cl_kernel kernel, ), (kernel, ))                                           \
    X(clEnqueueNativeKernel, KERNEL_OF(NULL, 1),                                                                       \
      (void (*call)(void *), void *data, size_t size, cl_uint count, const cl_mem *list, const void **places, ),       \
      (call, data, size, count, list, places, ))                                                                       \
    X(clEnqueueReadBuffer, MOVES("copy_to_host", from, size),                                                          \
      (cl_mem from, cl_uint blocks, size_t offset, size_t size, void *to, ), (from, blocks, offset, size, to, ))       \
    X(clEnqueueWriteBuffer, MOVES("copy_to_device", to, size),                                                         \
      (cl_mem to, cl_uint blocks, size_t offset, size_t size, const void *from, ), (to, blocks, offset, size, from, )) \
    X(clEnqueueCopyBuffer, MOVES("copy_on_device", to, size),                                                          \
      (cl_mem from, cl_mem to, size_t at, size_t onto, size_t size, ), (from, to, at, onto, size, ))                   \
    X(clEnqueueReadBufferRect, MOVES("copy_to_host", from, product(region, 3)),                                        \
      (cl_mem from, cl_uint blocks, SIZES at, SIZES onto, SIZES region, PITCHES, void *to, ),                          \
      (from, blocks, at, onto, region, PASS_PITCHES, to, ))                                                            \
    X(clEnqueueWriteBufferRect, MOVES("copy_to_device", to, product(region, 3)),                                       \
      (cl_mem to, cl_uint blocks, SIZES onto, SIZES at, SIZES region, PITCHES, const void *from, ),                    \
      (to, blocks, onto, at, region, PASS_PITCHES, from, ))                                                            \
    X(clEnqueueCopyBufferRect, MOVES("copy_on_device", to, product(region, 3)),                                        \
      (cl_mem from, cl_mem to, SIZES at, SIZES onto, SIZES region, PITCHES, ),                                         \
      (from, to, at, onto, region, PASS_PITCHES, ))                                                                    \
    X(clEnqueueReadImage, MOVES("copy_to_host", from, image_bytes(from, region)),                                      \
      (cl_mem from, cl_uint blocks, SIZES at, SIZES region, size_t row, size_t slice, void *to, ),                     \
      (from, blocks, at, region, row, slice, to, ))                                                                    \
    X(clEnqueueWriteImage, MOVES("copy_to_device", to, image_bytes(to, region)),                                       \
      (cl_mem to, cl_uint blocks, SIZES onto, SIZES region, size_t row, size_t slice, const void *from, ),             \
      (to, blocks, onto, region, row, slice, from, ))                                                                  \
    X(clEnqueueCopyImage, MOVES("copy_on_device", to, image_bytes(to, region)),                                        \
      (cl_mem from, cl_mem to, SIZES at, SIZES onto, SIZES region, ), (from, to, at, onto, region, ))                  \
    X(clEnqueueCopyImageToBuffer, MOVES("copy_on_device", to, image_bytes(from, region)),                              \
      (cl_mem from, cl_mem to, SIZES at, SIZES region, size_t onto, ), (from, to, at, region, onto, ))                 \
    X(clEnqueueCopyBufferToImage, MOVES("copy_on_device", to, image_bytes(to, region)),                                \
      (cl_mem from, cl_mem to, size_t at, SIZES onto, SIZES region, ), (from, to, at, onto, region, ))                 \
    X(clEnqueueFillBuffer, MOVES("fill", to, size),                                                                    \
      (cl_mem to, const void *pattern, size_t length, size_t offset, size_t size, ),                                   \
      (to, pattern, length, offset, size, ))                                                                           \
    X(clEnqueueFillImage, MOVES("fill", to, image_bytes(to, region)),                                                  \
      (cl_mem to, const void *colour, SIZES onto, SIZES region, ), (to, colour, onto, region, ))                       \
    X(clEnqueueUnmapMemObject, MOVES("unmap", buffer, ABSENT), (cl_mem buffer, void *view, ), (buffer, view, ))        \
    X(clEnqueueMigrateMemObjects, MOVES("migrate", NULL, ABSENT),                                                      \
      (cl_uint count, const cl_mem *list, cl_ulong flags, ), (count, list, flags, ))                                   \
    X(clEnqueueBarrierWithWaitList, MOVES("barrier", NULL, ABSENT), (), ())                                            \
    X(clEnqueueSVMMemcpy, MOVES("copy_shared", to, size),                                                              \
      (cl_uint blocks, void *to, const void *from, size_t size, ), (blocks, to, from, size, ))                         \
    X(clEnqueueSVMMemFill, MOVES("fill", to, size),                                                                    \
      (void *to, const void *pattern, size_t length, size_t size, ), (to, pattern, length, size, ))                    \
    X(clEnqueueSVMMap, MOVES("map", address, ABSENT),                                                                  \
      (cl_uint blocks, cl_ulong flags, void *address, size_t size, ), (blocks, flags, address, size, ))                \
    X(clEnqueueSVMUnmap, MOVES("unmap", address, ABSENT), (void *address, ), (address, ))                              \
    X(clEnqueueSVMMigrateMem, MOVES("migrate", NULL, ABSENT),                                                          \
      (cl_uint count, const void **list, SIZES sizes, cl_ulong flags, ), (count, list, sizes, flags, ))

#define PITCHES size_t row, size_t slice, size_t other_row, size_t other_slice
#define PASS_PITCHES row, slice, other_row, other_slice

static const cl_uint blocks = 0;  // A parameter hides it in the functions that can block.

#define DEFINE(function, describe, parameters, names)                             \
    static cl_int on_##function(cl_command_queue queue, BARE parameters EVENTS) { \
        Submission submission;                                                    \
        bool watched = submission_begin(&submission, queue, &event);              \
        cl_int status = next.function(queue, BARE names PASS_EVENTS);             \
        if (watched && submission_returned(&submission, status)) {                \
            describe;                                                             \
            submission.blocked = blocks;                                          \
            submission_keep(&submission, event);                                  \
        }                                                                         \
        return status;                                                            \
    }
COMMANDS(DEFINE)

// A map may move any part of its range, or none, so it has no size.
static void mapped(Submission *submission, cl_int status, cl_mem buffer, cl_uint blocks, cl_event *event) {
    if (!submission_returned(submission, status)) return;
    as_transfer(&submission->command, NAME("map"), buffer, ABSENT);
    submission->blocked = blocks;
    submission_keep(submission, event);
}

static void *map_buffer(cl_command_queue queue, cl_mem buffer, cl_uint blocks, cl_ulong flags, size_t offset,
                        size_t size, EVENTS, cl_int *status) {
    Submission submission;
    cl_int own_status;
    if (!status) status = &own_status;
    bool watched = submission_begin(&submission, queue, &event);
    void *view = next.clEnqueueMapBuffer(queue, buffer, blocks, flags, offset, size, PASS_EVENTS, status);
    if (watched) mapped(&submission, *status, buffer, blocks, event);
    return view;
}

static void *map_image(cl_command_queue queue, cl_mem image, cl_uint blocks, cl_ulong flags, SIZES at, SIZES region,
                       size_t *row, size_t *slice, EVENTS, cl_int *status) {
    Submission submission;
    cl_int own_status;
    if (!status) status = &own_status;
    bool watched = submission_begin(&submission, queue, &event);
    void *view = next.clEnqueueMapImage(queue, image, blocks, flags, at, region, row, slice, PASS_EVENTS, status);
    if (watched) mapped(&submission, *status, image, blocks, event);
    return view;
}

// The old form gives no event. The new one with an empty list means the same.
static cl_int old_barrier(cl_command_queue id) {
    Queue *queue = families_wanted[OPENCL] ? queue_retain(id) : NULL;
    bool renew = queue && queue->device->has_wait_lists;
    queue_release(queue);
    return renew ? on_clEnqueueBarrierWithWaitList(id, 0, NULL, NULL) : next.clEnqueueBarrier(id);
}

void wrap_commands(Functions *ours) {
#define INSTALL(function, ...) ours->function = on_##function;
    COMMANDS(INSTALL)
    ours->clEnqueueMapBuffer = map_buffer;
    ours->clEnqueueMapImage = map_image;
    ours->clEnqueueBarrier = old_barrier;
}

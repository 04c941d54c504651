// The lives of buffers, images and shared virtual memory. A driver ends them on any thread, even inside our own calls
// to it, so they are only noted here, and delivered later.
#include "device/opencl/layer.h"
#include "support/clock.h"

enum { COLLECT_AT_NOTES = 256 };

typedef struct {
    Allocation *allocation;  // The note of its end owns it.
    int64_t time, thread;
    bool ended;
} Note;

static Map allocations;  // By handle or address.
static Buffer notes;

int64_t buffer_id(const void *handle) {
    lock_state();
    const Allocation *allocation = (Allocation *)map_get(&allocations, (uintptr_t)handle);
    int64_t id = allocation ? allocation->id : 0;
    unlock_state();
    return id;
}

static void discard(Allocation *allocation) {
    origin_release(&allocation->origin);
    free(allocation);
}

void buffers_collect(void) {
    lock_state();
    Buffer taken = notes;
    notes = (Buffer){0};
    unlock_state();
    BUFFER_EACH(Note, note, &taken) {
        deliver_memory(note->allocation, note->ended ? NAME("free") : NAME("allocate"), note->time, note->thread);
        if (note->ended) discard(note->allocation);
    }
    if (taken.exhausted) deliver_failure(OPENCL, "memory ran out", 1);
    buffer_free(&taken);
}

void buffers_forget(void) {
    notes = (Buffer){0};
    allocations = (Map){0};
}

static void note_end(const void *handle) {
    Origin here = families_wanted[OPENCL] ? origin_here() : (Origin){0};
    origin_release(&here);
    lock_state();
    Allocation *allocation = (Allocation *)map_take(&allocations, (uintptr_t)handle);
    if (allocation) buffer_append(&notes, &(Note){allocation, here.time, here.thread, true}, sizeof(Note));
    unlock_state();
}

static void on_destruction(cl_mem handle, void *unused) { note_end(handle); }

static bool note_start(cl_context context, const void *handle, size_t bytes) {
    Allocation *allocation = malloc(sizeof *allocation);
    if (!allocation) return false;
    cl_device_id id;  // The query fails if the context has more than one.
    Device *device = next.clGetContextInfo(context, CL_CONTEXT_DEVICES, sizeof id, &id, NULL) ? NULL : device_for(id);
    Origin origin = origin_here();
    *allocation = (Allocation){OPENCL, origin, next_id(), (int64_t)bytes, device ? &device->description : NULL};
    lock_state();
    map_put(&allocations, (uintptr_t)handle, (uintptr_t)allocation);
    buffer_append(&notes, &(Note){allocation, origin.time, origin.thread}, sizeof(Note));
    bool many = BUFFER_COUNT(&notes, Note) >= COLLECT_AT_NOTES;
    unlock_state();
    if (many) listeners_collect(OPENCL);
    return true;
}

static cl_mem made(cl_context context, cl_mem handle) {
    if (!handle || !families_wanted[OPENCL]) return handle;
    size_t bytes;
    cl_mem backing = NULL;  // An image may be a view of a buffer.
    next.clGetMemObjectInfo(handle, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof backing, &backing, NULL);
    if (!backing && !next.clGetMemObjectInfo(handle, CL_MEM_SIZE, sizeof bytes, &bytes, NULL) &&
        !next.clSetMemObjectDestructorCallback(handle, on_destruction, NULL))
        note_start(context, handle, bytes);
    return handle;
}

static cl_mem create_buffer(cl_context context, cl_ulong flags, size_t bytes, void *data, cl_int *status) {
    return made(context, next.clCreateBuffer(context, flags, bytes, data, status));
}

static cl_mem create_buffer_with(cl_context context, const cl_ulong *properties, cl_ulong flags, size_t bytes,
                                 void *data, cl_int *status) {
    return made(context, next.clCreateBufferWithProperties(context, properties, flags, bytes, data, status));
}

static cl_mem create_image(cl_context context, cl_ulong flags, IMAGE) {
    return made(context, next.clCreateImage(context, flags, format, shape, data, status));
}

static cl_mem create_image_with(cl_context context, const cl_ulong *properties, cl_ulong flags, IMAGE) {
    return made(context, next.clCreateImageWithProperties(context, properties, flags, format, shape, data, status));
}

static cl_mem create_flat_image(cl_context context, cl_ulong flags, const struct _cl_image_format *format, size_t width,
                                size_t height, size_t row, void *data, cl_int *status) {
    return made(context, next.clCreateImage2D(context, flags, format, width, height, row, data, status));
}

static cl_mem create_deep_image(cl_context context, cl_ulong flags, const struct _cl_image_format *format, size_t width,
                                size_t height, size_t depth, size_t row, size_t slice, void *data, cl_int *status) {
    return made(context, next.clCreateImage3D(context, flags, format, width, height, depth, row, slice, data, status));
}

static void *allocate_shared(cl_context context, cl_ulong flags, size_t bytes, cl_uint alignment) {
    void *address = next.clSVMAlloc(context, flags, bytes, alignment);
    if (address && families_wanted[OPENCL]) note_start(context, address, bytes);
    return address;
}

static void free_shared(cl_context context, void *address) {
    note_end(address);
    next.clSVMFree(context, address);
}

// The end is noted at the enqueue: later, the address may already stand for another allocation.
static cl_int enqueue_free(cl_command_queue queue, cl_uint count, void **addresses,
                           void (*own_free)(cl_command_queue, cl_uint, void **, void *), void *argument, EVENTS) {
    for (cl_uint index = 0; addresses && !own_free && index < count; index++) note_end(addresses[index]);
    return next.clEnqueueSVMFree(queue, count, addresses, own_free, argument, PASS_EVENTS);
}

void wrap_buffers(Functions *ours) {
    ours->clCreateBuffer = create_buffer;
    ours->clCreateBufferWithProperties = create_buffer_with;
    ours->clCreateImage = create_image;
    ours->clCreateImageWithProperties = create_image_with;
    ours->clCreateImage2D = create_flat_image;
    ours->clCreateImage3D = create_deep_image;
    ours->clSVMAlloc = allocate_shared;
    ours->clSVMFree = free_shared;
    ours->clEnqueueSVMFree = enqueue_free;
}

// Devices and queues. Every queue gets profiling, since it cannot be turned on later, and the program never sees it.
#include "device/opencl/layer.h"
#include "device/spool.h"

enum { MOST_PLATFORMS = 64, MOST_DEVICES = 256, MOST_PROPERTIES = 64 };

static Map devices, queues;  // By handle. A queue stays until its address is used again.

static int64_t ordinal_of(cl_device_id id, cl_platform_id platform) {
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_device_id found[MOST_DEVICES];
    cl_uint platform_count = 0;
    int64_t before = 0;
    next.clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count);
    for (cl_uint index = 0; index < platform_count && index < MOST_PLATFORMS; index++) {
        cl_uint count;
        if (next.clGetDeviceIDs(platforms[index], CL_DEVICE_TYPE_ALL, MOST_DEVICES, found, &count)) count = 0;
        for (cl_uint place = 0; place < count && place < MOST_DEVICES; place++)
            if (found[place] == id) return before + place;
        if (platforms[index] == platform) break;
        before += count;
    }
    return ABSENT;
}

static Name *device_text(cl_device_id id, cl_uint what) {
    char text[1024] = "";
    next.clGetDeviceInfo(id, what, sizeof text - 1, text, NULL);
    return name_of(text);
}

Device *device_for(cl_device_id id) {
    cl_device_id parent;  // A sub-device counts as the device that it is part of.
    while (!next.clGetDeviceInfo(id, CL_DEVICE_PARENT_DEVICE, sizeof parent, &parent, NULL) && parent) id = parent;
    lock_state();
    Device *known = (Device *)map_get(&devices, (uintptr_t)id);
    unlock_state();
    cl_platform_id platform;
    if (known || next.clGetDeviceInfo(id, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL)) return known;
    int64_t ordinal = ordinal_of(id, platform);
    Device *device = ordinal == ABSENT ? NULL : calloc(1, sizeof *device);
    if (!device) return NULL;
    device->description = (Description){&device_tables[DEVICE], {(int64_t)api_name(OPENCL), ordinal,
        (int64_t)device_text(id, CL_DEVICE_NAME), (int64_t)device_text(id, CL_DRIVER_VERSION)}};
    device->platform = platform;
    device->has_wait_lists = strcmp(device_text(id, CL_DEVICE_VERSION)->text.bytes, "OpenCL 1.2") >= 0;
    lock_state();
    if (!(known = (Device *)map_get(&devices, (uintptr_t)id))) map_put(&devices, (uintptr_t)id, (uintptr_t)device);
    unlock_state();
    if (known) free(device);
    else spools_close_at_exit();
    return known ? known : device;
}

Queue *queue_retain(cl_command_queue id) {
    lock_state();
    Queue *queue = (Queue *)map_get(&queues, (uintptr_t)id);
    if (queue) queue->references++;
    unlock_state();
    return queue;
}

void queue_release(Queue *queue) {
    if (queue && !--queue->references) free(queue);
}

static cl_command_queue adopt(cl_command_queue id, cl_device_id device_id, cl_ulong flags, bool forced,
                              const cl_ulong *given, size_t given_size) {
    if (!id) return NULL;
    Device *device = device_for(device_id);
    Queue *queue = device ? calloc(1, sizeof *queue + given_size) : NULL;
    if (queue) {
        queue->references = 1;
        queue->device = device;
        queue->ordinal = device->queues++;
        queue->name = queue_name(OPENCL, device->description.row[1], queue->ordinal);
        queue->in_order = !(flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
        queue->forced = forced;
        if ((queue->given_size = given_size)) memcpy(queue->given, given, given_size);
    }
    lock_state();
    Queue *gone = (Queue *)map_take(&queues, (uintptr_t)id);
    if (queue) map_put(&queues, (uintptr_t)id, (uintptr_t)queue);
    unlock_state();
    queue_release(gone);
    return id;
}

static cl_command_queue create_plain_queue(cl_context context, cl_device_id device, cl_ulong flags, cl_int *status) {
    cl_command_queue id = NULL;
    if (!(flags & CL_QUEUE_PROFILING_ENABLE))
        id = next.clCreateCommandQueue(context, device, flags | CL_QUEUE_PROFILING_ENABLE, status);
    bool forced = id;
    return adopt(id ? id : next.clCreateCommandQueue(context, device, flags, status), device, flags, forced, NULL, 0);
}

static cl_command_queue create_queue(cl_context context, cl_device_id device, const cl_ulong *given, cl_int *status) {
    cl_ulong list[MOST_PROPERTIES + 3] = {CL_QUEUE_PROPERTIES}, flags = 0;
    size_t length = 0, kept = 2;
    for (; given && given[length]; length += 2) {
        if (given[length] == CL_QUEUE_PROPERTIES && !list[1]) {
            list[1] = (flags = given[length + 1]) | CL_QUEUE_PROFILING_ENABLE;
        } else if (length < MOST_PROPERTIES) {
            list[kept++] = given[length];
            list[kept++] = given[length + 1];
        }
    }
    list[1] |= CL_QUEUE_PROFILING_ENABLE;
    cl_command_queue id = NULL;
    if (!(flags & (CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_ON_DEVICE)) && length <= MOST_PROPERTIES)
        id = next.clCreateCommandQueueWithProperties(context, device, list, status);
    bool forced = id;
    if (!id) id = next.clCreateCommandQueueWithProperties(context, device, given, status);
    return adopt(id, device, flags, forced, given, given ? (length + 1) * sizeof *given : 0);
}

static cl_int get_queue_info(cl_command_queue id, INFO) {
    Queue *queue = what == CL_QUEUE_PROPERTIES || what == CL_QUEUE_PROPERTIES_ARRAY ? queue_retain(id) : NULL;
    cl_int status;
    if (queue && queue->forced && what == CL_QUEUE_PROPERTIES_ARRAY) {
        status = next.clGetCommandQueueInfo(id, what, 0, NULL, &(size_t){0});
        if (!status) status = answer(queue->given, queue->given_size, room, value, size);
    } else {
        status = next.clGetCommandQueueInfo(id, what, room, value, size);
        if (queue && queue->forced && !status && value) *(cl_ulong *)value &= ~(cl_ulong)CL_QUEUE_PROFILING_ENABLE;
    }
    queue_release(queue);
    return status;
}

static cl_int get_profiling_info(cl_event event, INFO) {
    cl_command_queue id = NULL;
    Queue *queue = next.clGetEventInfo(event, CL_EVENT_COMMAND_QUEUE, sizeof id, &id, NULL) ? NULL : queue_retain(id);
    bool hidden = queue && queue->forced;
    queue_release(queue);
    return hidden ? CL_PROFILING_INFO_NOT_AVAILABLE : next.clGetEventProfilingInfo(event, what, room, value, size);
}

void wrap_queues(Functions *ours) {
    ours->clCreateCommandQueue = create_plain_queue;
    ours->clCreateCommandQueueWithProperties = create_queue;
    ours->clGetCommandQueueInfo = get_queue_info;
    ours->clGetEventProfilingInfo = get_profiling_info;
}

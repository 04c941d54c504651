// A test double for both libcupti and libcuda, written against NVIDIA's headers. It runs no kernel: the test says
// what happened, and it fills the collector's buffers with NVIDIA's own structures.
#include <cupti.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cuda_records.h"

enum { SLOT = 512 };
static const char *const NAMES[] = {"", "cuLaunchKernel", "cuMemcpyAsync", "cuMemsetD8", "cuMemAlloc_v2",
                                    "cuMemFree_v2", "cuGraphLaunch", "cuStreamBeginCapture_v2",
                                    "cuStreamEndCapture"};
enum { LAUNCH = 1, COPY, FILL, ALLOCATE, FREE, GRAPH, BEGIN_CAPTURE, END_CAPTURE, NAME_COUNT };

int subscribe_error, unfinished;
size_t dropped;
CUpti_CallbackFunc subscriber;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static char kinds[CUPTI_ACTIVITY_KIND_COUNT], callbacks[NAME_COUNT];
static uint8_t *buffer;
static size_t room, filled;
static uint32_t correlation;
static int lock;

static void enter(void) { while (__atomic_exchange_n(&lock, 1, __ATOMIC_ACQUIRE)) continue; }
static void leave(void) { __atomic_store_n(&lock, 0, __ATOMIC_RELEASE); }

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec + 777000000000000ull;
}

CUptiResult cuptiGetTimestamp(uint64_t *time) { return *time = now(), CUPTI_SUCCESS; }
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) { return subscriber = NULL, CUPTI_SUCCESS; }
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { return kinds[kind] = 1, CUPTI_SUCCESS; }
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { return kinds[kind] = 0, CUPTI_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { return strcpy(name, "double"), CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return *version = 13020, CUDA_SUCCESS; }

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *data) {
    if (subscribe_error) return subscribe_error;
    subscriber = callback;
    *handle = (CUpti_SubscriberHandle)&subscriber;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
    if (domain != CUPTI_CB_DOMAIN_DRIVER_API || id >= NAME_COUNT) return CUPTI_ERROR_INVALID_PARAMETER;
    return *name = NAMES[id], CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain,
                                CUpti_CallbackId id) {
    return callbacks[id] = on, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc one,
                                           CUpti_BuffersCallbackCompleteFunc two) {
    return request = one, complete = two, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    return *count = __atomic_exchange_n(&dropped, 0, __ATOMIC_RELAXED), CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *bytes, size_t size, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + SLOT : bytes;
    if (next >= bytes + size) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    return *record = (CUpti_Activity *)next, CUPTI_SUCCESS;
}

static void give_back(void) {
    if (buffer) complete(NULL, 0, buffer, room, filled);
    buffer = NULL;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    enter();
    if (!unfinished || flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) give_back();
    leave();
    return CUPTI_SUCCESS;
}

static void add(const void *record, size_t size) {
    if (!kinds[((const CUpti_Activity *)record)->kind]) return;
    enter();
    if (buffer && filled + SLOT > room) give_back();
    if (!buffer) filled = 0, request(&buffer, &room, &(size_t){0});
    memcpy(buffer + filled, record, size);
    filled += SLOT;
    leave();
}

#define ADD(type, ...) add(&(type){__VA_ARGS__, .correlationId = correlation}, sizeof(type))

static void call(int id, CUpti_ApiCallbackSite site) {
    CUpti_CallbackData data = {site, NAMES[id], .functionReturnValue = &(CUresult){CUDA_SUCCESS},
                               .correlationId = site == CUPTI_API_ENTER ? ++correlation : correlation};
    if (subscriber && callbacks[id]) subscriber(NULL, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
}

#define DURING(id) for (int once = (call(id, CUPTI_API_ENTER), 1); once--; call(id, CUPTI_API_EXIT))
#define SPAN(delay, wall) .start = began + (delay), .end = began + (delay) + (wall)

static void add_kernel(const char *name, int device, int stream, int graph, uint64_t began, int delay, int wall) {
    ADD(KernelRecord, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, SPAN(delay, wall), .deviceId = device, .streamId = stream,
        .gridX = 2, .gridY = 3, .gridZ = 5, .blockX = 7, .blockY = 11, .blockZ = 13, .name = strdup(name),
        .graphId = graph);
}

void launch(const char *name, int device, int stream, int wall) {
    DURING(LAUNCH) add_kernel(name, device, stream, 0, now(), 0, wall);
}

void launch_without_record(int into_graph) {
    if (into_graph) DURING(BEGIN_CAPTURE) continue;
    DURING(LAUNCH) continue;
    if (into_graph) DURING(END_CAPTURE) continue;
}

void launch_graph(int graph) {
    DURING(GRAPH) {
        uint64_t began = now();
        add_kernel("second", 0, 7, graph, began, 5000, 1000);
        add_kernel("first", 0, 7, graph, began, 1000, 2000);
    }
}

void move(int bytes) {
    uint64_t began;
    DURING(COPY) began = now(), ADD(MemcpyRecord, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_MEMCPY_KIND_HTOD,
                                    .bytes = bytes, SPAN(0, 10), .streamId = 7);
    DURING(COPY) began = now(), ADD(MemcpyRecord, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_MEMCPY_KIND_DTOH,
                                    .bytes = bytes + 1, SPAN(0, 20), .streamId = 7);
    DURING(COPY) began = now(), ADD(MemcpyPtoPRecord, CUPTI_ACTIVITY_KIND_MEMCPY2, .bytes = bytes + 2, SPAN(0, 30),
                                    .deviceId = 1, .streamId = 9);
    DURING(FILL) began = now(), ADD(MemsetRecord, CUPTI_ACTIVITY_KIND_MEMSET, .bytes = bytes + 3, SPAN(0, 40),
                                    .streamId = 7);
}

void allocate(int address, int bytes, int pinned) {
    DURING(bytes ? ALLOCATE : FREE)
    ADD(MemoryRecord, CUPTI_ACTIVITY_KIND_MEMORY2,
        bytes ? CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION : CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE,
        pinned ? CUPTI_ACTIVITY_MEMORY_KIND_PINNED : CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, .address = address,
        .bytes = bytes, .timestamp = now(), .deviceId = 1);
}

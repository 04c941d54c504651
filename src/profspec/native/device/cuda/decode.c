// Turns CUPTI's activity records into commands and memory events.
#include <dlfcn.h>
#include <stdio.h>

#include "device/cuda/collector.h"

typedef struct {
    uint64_t start, end;
    uint32_t device, stream, correlation, graph;
} Timing;

#define TIMING_OF(kind, record)                                                                          \
    (Timing){kind##_start(record), kind##_end(record), kind##_deviceId(record), kind##_streamId(record), \
             kind##_correlationId(record), kind##_graphId(record)}

typedef struct {
    Description description;
    Map streams;  // Of Stream, by CUPTI's id plus one.
} Device;

typedef struct {
    int64_t ordinal;
    Name *name;
} Stream;

static Map devices, kernels, allocations;

static Device *device_for(uint32_t ordinal) {
    Device *device = (Device *)map_get(&devices, ordinal + UINT64_C(1));
    if (device || !(device = calloc(1, sizeof *device))) return device;
    char name[256] = "", driver[32] = "";
    int handle, version;
    if (!nvidia.cuDeviceGet(&handle, (int)ordinal)) nvidia.cuDeviceGetName(name, sizeof name - 1, handle);
    if (!nvidia.cuDriverGetVersion(&version))
        snprintf(driver, sizeof driver, "%d.%d", version / 1000, version % 1000 / 10);
    device->description = (Description){
        &device_tables[DEVICE], {(int64_t)api_name(CUDA), ordinal, (int64_t)name_of(name), (int64_t)name_of(driver)}};
    map_put(&devices, ordinal + UINT64_C(1), (uintptr_t)device);
    return device;
}

static Stream *stream_for(Device *device, uint32_t id) {
    Stream *stream = (Stream *)map_get(&device->streams, id + UINT64_C(1));
    if (stream || !(stream = malloc(sizeof *stream))) return stream;
    stream->ordinal = (int64_t)device->streams.count;
    stream->name = queue_name(CUDA, device->description.row[1], stream->ordinal);
    map_put(&device->streams, id + UINT64_C(1), (uintptr_t)stream);
    return stream;
}

static Name *demangled(Name *symbol) {
    static char *(*demangle)(const char *, char *, size_t *, int *);
    if (strncmp(symbol->text.bytes, "_Z", 2)) return symbol;
    void *library = demangle ? NULL : dlopen("libstdc++.so.6", RTLD_LAZY);
    if (library) demangle = dlsym(library, "__cxa_demangle");
    char *text = demangle ? demangle(symbol->text.bytes, NULL, NULL, &(int){0}) : NULL;
    Name *name = text ? name_of(text) : symbol;
    free(text);
    return name;
}

static const Description *kernel_for(const char *text) {
    Name *symbol = name_of(text ? text : "<unnamed>");
    Description *kernel = (Description *)map_get(&kernels, (uintptr_t)symbol);
    if (kernel) return kernel;
    kernel = description_new((Description){
        &device_tables[KERNEL], {next_id(), (int64_t)api_name(CUDA), (int64_t)demangled(symbol), 0, ABSENT}});
    if (kernel) map_put(&kernels, (uintptr_t)symbol, (uintptr_t)kernel);
    return kernel;
}

static Origin origin_of(Call *call) {
    if (call) call->heard_of = true;
    return call ? call->command.origin : (Origin){.time = ABSENT};
}

// CUPTI's own record of a graph launch would replace those of its nodes, so a launch is the span of its nodes.
static void add_to_launch(Command *launch, const Command *node) {
    if (!launch->name) {
        *launch = *node;
        launch->table = LAUNCH;
        launch->name = NAME("graph");
        launch->item = next_id();
        launch->code = NULL;
        launch->amount = 0;
    }
    int64_t end = launch->start + launch->wall, node_end = node->start + node->wall;
    if (node->start < launch->start) launch->start = node->start;
    if (node->error > launch->error) launch->error = node->error;
    launch->wall = (node_end > end ? node_end : end) - launch->start;
    launch->amount++;
}

static void finish(Command *command, Timing timing, const Timebase *timebase) {
    Call *call = call_for(timing.correlation);
    Device *device = device_for(timing.device);
    Stream *stream = device ? stream_for(device, timing.stream) : NULL;
    if (!stream || !command->name) return deliver_failure(CUDA, "memory ran out", 1);
    command->origin = origin_of(call);
    command->device = &device->description;
    command->queue = stream->ordinal;
    command->queue_name = stream->name;
    command->command_buffer_id = timing.graph;
    if (!timing.start || timing.end < timing.start)
        return deliver_untimed(command, "cuda: CUPTI gave no times for a command, as when its device buffer is full");
    int64_t mapped = timebase_map(timebase, (int64_t)timing.start, &command->error);
    command->start = mapped > command->origin.time ? mapped : command->origin.time;
    command->error += command->start - mapped;
    command->wall = (int64_t)(timing.end - timing.start);
    if (timing.graph && call) add_to_launch(&call->command, command);
    command->item = timing.graph && call ? call->command.item : next_id();
    deliver(command);
}

static Name *copy_name(uint8_t kind) {
    switch (kind) {
    case ACTIVITY_MEMCPY_KIND_HTOD:
    case ACTIVITY_MEMCPY_KIND_HTOA: return NAME("copy_to_device");
    case ACTIVITY_MEMCPY_KIND_DTOH:
    case ACTIVITY_MEMCPY_KIND_ATOH: return NAME("copy_to_host");
    case ACTIVITY_MEMCPY_KIND_ATOA:
    case ACTIVITY_MEMCPY_KIND_ATOD:
    case ACTIVITY_MEMCPY_KIND_DTOA:
    case ACTIVITY_MEMCPY_KIND_DTOD: return NAME("copy_on_device");
    case ACTIVITY_MEMCPY_KIND_HTOH: return NAME("copy_on_host");
    case ACTIVITY_MEMCPY_KIND_PTOP: return NAME("copy_between_devices");
    default: return NAME("copy");
    }
}

static void discard(Allocation *allocation) {
    if (allocation) origin_release(&allocation->origin);
    free(allocation);
}

static void decode_memory(const void *record, const Timebase *timebase) {
    uint32_t kind = Memory_memoryKind(record), operation = Memory_memoryOperationType(record);
    uint64_t address = Memory_address(record);
    if (!address || kind == ACTIVITY_MEMORY_KIND_PAGEABLE || kind == ACTIVITY_MEMORY_KIND_PINNED) return;
    Origin origin = origin_of(call_for(Memory_correlationId(record)));
    int64_t time = timebase_map(timebase, (int64_t)Memory_timestamp(record), &(int64_t){0});
    Allocation *allocation = (Allocation *)map_take(&allocations, address);
    if (allocation) deliver_memory(allocation, NAME("free"), time, origin.thread);
    discard(allocation);
    if (operation != ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION) return;
    Device *device = device_for(Memory_deviceId(record));
    if (!device || !(allocation = malloc(sizeof *allocation))) return deliver_failure(CUDA, "memory ran out", 1);
    if (origin.run) host->retain_run(origin.run);
    if (origin.time == ABSENT) origin.time = time;
    *allocation = (Allocation){CUDA, origin, next_id(), (int64_t)Memory_bytes(record), &device->description};
    deliver_memory(allocation, NAME("allocate"), time, origin.thread);
    if (!map_put(&allocations, address, (uintptr_t)allocation)) discard(allocation);
}

void decode(const void *record, const Timebase *timebase) {
    Command command = {CUDA, TRANSFER};
    switch (Kernel_kind(record)) {
    case ACTIVITY_KIND_CONCURRENT_KERNEL:
        command.table = DISPATCH;
        command.code = kernel_for(Kernel_name(record));
        command.name = command.code ? (Name *)command.code->row[2] : NULL;
        command.amount = (int64_t)((uint64_t)Kernel_gridX(record) * Kernel_gridY(record) * Kernel_gridZ(record) *
                                   Kernel_blockX(record) * Kernel_blockY(record) * Kernel_blockZ(record));
        return finish(&command, TIMING_OF(Kernel, record), timebase);
    case ACTIVITY_KIND_MEMCPY:
        command.name = copy_name(Memcpy_copyKind(record));
        command.amount = (int64_t)Memcpy_bytes(record);
        return finish(&command, TIMING_OF(Memcpy, record), timebase);
    case ACTIVITY_KIND_MEMCPY2:
        command.name = copy_name(ACTIVITY_MEMCPY_KIND_PTOP);
        command.amount = (int64_t)MemcpyPtoP_bytes(record);
        return finish(&command, TIMING_OF(MemcpyPtoP, record), timebase);
    case ACTIVITY_KIND_MEMSET:
        command.name = NAME("fill");
        command.amount = (int64_t)Memset_bytes(record);
        return finish(&command, TIMING_OF(Memset, record), timebase);
    case ACTIVITY_KIND_MEMORY2: return decode_memory(record, timebase);
    }
}

void decoder_reset(void) {
    MAP_EACH(entry, &allocations) discard((Allocation *)entry->value);
    map_free(&allocations);
}

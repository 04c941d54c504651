#include "device/catalog.h"

#include <stdio.h>

#include "support/map.h"

#define COMMAND "name:s start wall_ns enqueued error_ns api:s device_ordinal queue_ordinal command_buffer_id item " \
                "thread run op "

Table device_tables[TABLE_COUNT] = {
    [DISPATCH] = {"dispatch", COMMAND "work_items kernel", "dispatch_events", FLUSH_OR_FAIL},
    [TRANSFER] = {"device_queue_event", COMMAND "bytes buffer", "device_queue_events", FLUSH_OR_FAIL},
    [LAUNCH] = {"command_buffer_launch", COMMAND "commands", "command_region_events", FLUSH_OR_FAIL},
    [QUEUE_EVENT] = {"queue_event", "time event:s item queue:s queue_kind:s queue_ordinal function:s thread run",
                     "queue_events", DROP_AND_COUNT},
    [MEMORY_EVENT] = {"device_memory_event", "time event:s buffer bytes api:s device_ordinal thread run op",
                      "memory_events", DROP_AND_COUNT},
    [DEVICE] = {"device", "api:s device_ordinal name:s driver:s"},
    [PROGRAM] = {"device_program", "id api:s build_options:s"},
    [KERNEL] = {"device_kernel", "id api:s name:s program arguments"},
    [RECORDED] = {"command_buffer", "api:s device_ordinal command_buffer_id command_index name:s"},
};

pthread_mutex_t state_lock = PTHREAD_MUTEX_INITIALIZER;
static Map names;  // By hash, each the head of a chain.

Name *name_of(const char *text) {
    size_t length = strlen(text);
    uint64_t hash = length;
    for (size_t at = 0; at < length; at++) hash = mix(hash + (uint8_t)text[at]);
    hash |= 1;
    lock_state();
    Name *first = (Name *)map_get(&names, hash), *name = first;
    while (name && strcmp(name->text.bytes, text)) name = name->next;
    if (!name && (name = malloc(sizeof *name + length + 1))) {
        *name = (Name){{memcpy(name + 1, text, length + 1), length}, .next = first};
        map_put(&names, hash, (uintptr_t)name);
    }
    unlock_state();
    return name ? name : NAME("<unnamed>");
}

Description *description_new(Description description) {
    Description *copy = malloc(sizeof *copy);
    if (copy) *copy = description;
    return copy;
}

int64_t next_id(void) {
    static _Atomic int64_t last;
    return ++last;
}

Name *queue_name(Api api, int64_t device, int64_t queue) {
    char text[80];
    snprintf(text, sizeof text, "%s:%lld queue %lld", api_name(api)->text.bytes, (long long)device, (long long)queue);
    return name_of(text);
}

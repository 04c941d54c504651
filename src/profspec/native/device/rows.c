// Decides which listeners get a piece of device work, and writes its rows.
#include "device/listeners.h"
#include "support/glob.h"

static const int64_t FAMILY_OF[] = {[DISPATCH] = DISPATCH_EVENTS, [TRANSFER] = DEVICE_QUEUE_EVENTS,
                                    [LAUNCH] = COMMAND_REGION_EVENTS};

#define EACH_LISTENER(listener, of_api)                                       \
    for (Listener *listener = listeners; listener; listener = listener->next) \
        if (listener->api == (of_api) && listener->request.families)

static StringId id_for(const Listener *listener, Name *name) {
    StringId *id = &name->ids[listener->outlet_index];
    return *id ? *id : (*id = listener->outlet->intern(listener->recorder, name->text));
}

static void put(const Listener *listener, const Table *table, const int64_t *row, void *run) {
    int64_t words[MAX_COLUMNS];
    for (int at = 0; at < table->width; at++)
        words[at] = table->types[at] == 's' && row[at] ? id_for(listener, (Name *)row[at]) : row[at];
    listener->outlet->write(listener->recorder, table, words, run);
}

static void describe(Listener *listener, const Description *description) {
    for (; description && !map_get(&listener->described, (uintptr_t)description); description = description->needs) {
        map_put(&listener->described, (uintptr_t)description, 1);
        put(listener, description->table, description->row, NULL);
    }
}

static int64_t ordinal_of(const Description *device) { return device ? device->row[1] : ABSENT; }

static bool hears(const Listener *listener, const Origin *origin) {
    return (origin->time == ABSENT || origin->time >= listener->since) &&
           listener->outlet->hears(listener->recorder, origin->run);
}

static bool matches(const Request *request, const Command *command) {
    Text name = command->name->text;
    return (request->command_buffer_id < 0 || request->command_buffer_id == command->command_buffer_id) &&
           (request->device < 0 || request->device == ordinal_of(command->device)) &&
           (request->queue < 0 || request->queue == command->queue) &&
           (request->pattern_length < 0 ||
            glob_matches(request->pattern, (size_t)request->pattern_length, name.bytes, name.length));
}

// A command with no name is one of which only the call is known so far, so it may yet match.
static bool selects(const Listener *listener, const Command *command) {
    return listener->request.families & FAMILY_OF[command->table] &&
           (!command->name || matches(&listener->request, command));
}

bool listener_awaits(const Listener *listener, const Command *command) {
    return hears(listener, &command->origin) &&
           (listener->request.families & QUEUE_EVENTS || selects(listener, command));
}

static void put_queue_event(const Listener *listener, const Command *command, Name *event, int64_t time) {
    // The queue events of a command in a command buffer are those of its launch.
    bool submitted = command->origin.time != ABSENT && (command->table == LAUNCH || !command->command_buffer_id);
    if (!(listener->request.families & QUEUE_EVENTS) || !submitted) return;
    int64_t row[] = {time, (int64_t)event, command->item, (int64_t)command->queue_name, (int64_t)NAME("device"),
                     command->queue, (int64_t)command->name, command->origin.thread, command->origin.run_id};
    put(listener, &device_tables[QUEUE_EVENT], row, command->origin.run);
}

void deliver(const Command *command) {
    const Origin *origin = &command->origin;
    int64_t detail = command->table == DISPATCH ? (command->code ? command->code->row[0] : 0) : command->buffer;
    int64_t row[] = {(int64_t)command->name, command->start, command->wall, origin->time, command->error,
                     (int64_t)api_name(command->api), ordinal_of(command->device), command->queue,
                     command->command_buffer_id, command->item, origin->thread, origin->run_id, origin->op,
                     command->amount, detail};
    EACH_LISTENER(listener, command->api) {
        if (!hears(listener, origin)) continue;
        describe(listener, command->device);
        if (listener->request.families & EXECUTABLE_METADATA) describe(listener, command->code);
        put_queue_event(listener, command, NAME("enqueue"), origin->time);
        put_queue_event(listener, command, NAME("start"), command->start);
        put_queue_event(listener, command, NAME("stop"), command->start + command->wall);
        if (selects(listener, command)) put(listener, &device_tables[command->table], row, origin->run);
        else if (listener->request.families & FAMILY_OF[command->table])
            listener->outlet->note_unmatched(listener->recorder, id_for(listener, command->name));
    }
}

void deliver_abandoned(const Command *command) {
    EACH_LISTENER(listener, command->api) {
        if (!hears(listener, &command->origin)) continue;
        put_queue_event(listener, command, NAME("enqueue"), command->origin.time);
        put_queue_event(listener, command, NAME("abandon"), command->start);
    }
}

static void count_lost(const Listener *listener, const Command *command, const char *cause) {
    listener->outlet->count_loss(listener->recorder, device_tables[command->table].family, cause, 1);
}

void deliver_untimed(const Command *command, const char *cause) {
    EACH_LISTENER(listener, command->api) {
        if (!hears(listener, &command->origin)) continue;
        if (listener->request.families & QUEUE_EVENTS && (command->table == LAUNCH || !command->command_buffer_id))
            listener->outlet->count_loss(listener->recorder, "queue_events", "no true times", 3);
        if (!selects(listener, command)) continue;
        count_lost(listener, command, "no true times");
        listener->failure = cause;
    }
}

void listener_miss(Listener *listener, const Command *command) {
    if (command->name && command->queue_name) put_queue_event(listener, command, NAME("enqueue"), command->origin.time);
    else if (listener->request.families & QUEUE_EVENTS)
        listener->outlet->count_loss(listener->recorder, "queue_events", "unfinished at the end", 1);
    if (selects(listener, command)) count_lost(listener, command, "unfinished at the end");
}

void deliver_description(const Command *command, const Description *description) {
    EACH_LISTENER(listener, command->api)
        if (listener->request.families & EXECUTABLE_METADATA && hears(listener, &command->origin))
            describe(listener, description);
}

void deliver_memory(const Allocation *allocation, Name *event, int64_t time, int64_t thread) {
    const Origin *origin = &allocation->origin;
    int64_t row[] = {time, (int64_t)event, allocation->id, allocation->bytes, (int64_t)api_name(allocation->api),
                     ordinal_of(allocation->device), thread, origin->run_id, origin->op};
    EACH_LISTENER(listener, allocation->api) {
        if (!(listener->request.families & MEMORY_EVENTS) || !hears(listener, origin)) continue;
        describe(listener, allocation->device);
        put(listener, &device_tables[MEMORY_EVENT], row, origin->run);
    }
}

void deliver_failure(Api api, const char *cause, int64_t lost) {
    EACH_LISTENER(listener, api) {
        int table = DISPATCH;
        while (table <= LAUNCH && !(listener->request.families & FAMILY_OF[table])) table++;
        if (table <= LAUNCH) listener->failure = cause;
        else table = listener->request.families & QUEUE_EVENTS ? QUEUE_EVENT : MEMORY_EVENT;
        listener->outlet->count_loss(listener->recorder, device_tables[table].family, "lost by the driver", lost);
    }
}

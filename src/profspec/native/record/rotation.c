#include "record/rotation.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

// Written once, and needed to read the records that follow.
static const char *const STANDING[] = {"module", "source",         "counter_set",   "counter",       "metric",
                                       "device", "device_program", "device_kernel", "command_buffer"};
static const char SUFFIX[] = ".pspec";

typedef struct {
    char *path;
    int64_t size;
    ino_t inode;
} Piece;

typedef struct Rotation {
    RotationRule rule;
    Buffer file_header, begin;
    Batch standing[MAX_TABLES];
    int64_t piece_began, number;
    Buffer pieces;  // The finished ones, oldest first.
} Rotation;

bool rotation_set(Recorder *recorder, RotationRule rule, Text file_header, Text begin) {
    Rotation *rotation = recorder->rotation = calloc(1, sizeof *rotation);
    if (!rotation) return false;
    rotation->rule = rule;
    rotation->piece_began = recorder->began;
    return buffer_append(&rotation->file_header, file_header.bytes, file_header.length) &&
           buffer_append(&rotation->begin, begin.bytes, begin.length);
}

void rotation_remember(Recorder *recorder) {
    for (int index = 0; recorder->rotation && index < MAX_TABLES; index++) {
        const Batch *taken = &recorder->taken[index];
        for (size_t name = 0; taken->rows.length && name < sizeof STANDING / sizeof *STANDING; name++)
            if (!strcmp(tables[index]->name, STANDING[name]))
                BATCH_EACH(row, taken, tables[index])
                    batch_copy(&recorder->rotation->standing[index], taken, tables[index], row);
    }
}

static int append(Recorder *recorder, bool encoded) {
    int error = encoded ? destination_append(&recorder->file, recorder->outbox.bytes, recorder->outbox.length) : ENOMEM;
    recorder->outbox.length = 0;
    return error;
}

// Gives the current file a second name, the first free one of app.000001.pspec and so on.
static int name_piece(Rotation *rotation, const char *path, char **name) {
    int stem = (int)strlen(path), suffix = (int)sizeof SUFFIX - 1;
    if (stem > suffix && !strcmp(path + stem - suffix, SUFFIX)) stem -= suffix;
    for (;;) {
        if (asprintf(name, "%.*s.%06" PRId64 "%s", stem, path, ++rotation->number, SUFFIX) < 0) return ENOMEM;
        // With a link the path is never missing. Some file systems have none.
        if (!link(path, *name)) return 0;
        int error = errno != EEXIST && access(*name, F_OK) ? (rename(path, *name) ? errno : 0) : EEXIST;
        if (!error) return 0;
        free(*name);
        if (error != EEXIST) return error;
    }
}

static int replace_file(Rotation *rotation, const char *path, const struct stat *current) {
    char *fresh;
    if (asprintf(&fresh, "%s.XXXXXX", path) < 0) return ENOMEM;
    int fd = mkostemp(fresh, O_CLOEXEC), error = fd < 0 ? errno : 0;
    ssize_t length = (ssize_t)rotation->file_header.length;
    if (!error && write(fd, rotation->file_header.bytes, (size_t)length) != length) error = ENOSPC;
    if (fd >= 0) close(fd);
    Piece piece = {NULL, current->st_size, current->st_ino};
    if (!error && !(error = name_piece(rotation, path, &piece.path))) {
        if (!buffer_append(&rotation->pieces, &piece, sizeof piece)) free(piece.path);
        if (rename(fresh, path)) error = errno;
    }
    if (error && fd >= 0) unlink(fresh);
    free(fresh);
    return error;
}

// Only files that this session made, and that are still the same files, are ever deleted.
static void delete_oldest(Rotation *rotation, int64_t current_size) {
    int64_t total = current_size;
    struct stat status;
    BUFFER_EACH(Piece, piece, &rotation->pieces) total += piece->size;
    while (rotation->pieces.length && rotation->rule.max_total && total > rotation->rule.max_total) {
        Piece *oldest = (Piece *)rotation->pieces.bytes;
        if (!stat(oldest->path, &status) && status.st_ino == oldest->inode) unlink(oldest->path);
        total -= oldest->size;
        free(oldest->path);
        memmove(oldest, oldest + 1, rotation->pieces.length -= sizeof *oldest);
    }
}

static int begin_piece(Recorder *recorder, const int64_t *progress) {
    Rotation *rotation = recorder->rotation;
    Buffer json = {0};
    char resumed[320];
    int length = snprintf(resumed, sizeof resumed,
                          "{\"resumed\":{\"time\":%" PRId64 ",\"process_cpu_ns\":%" PRId64
                          ",\"profiler_cpu_ns\":%" PRId64 ",\"samples_taken\":%" PRId64 ",\"samples_missed\":%" PRId64
                          ",\"samples_torn\":%" PRId64 "},",
                          progress[0], progress[1], progress[2], progress[3], progress[4], progress[5]);
    bool encoded = buffer_append(&json, resumed, (size_t)length) &&
                   buffer_append(&json, rotation->begin.bytes + 1, rotation->begin.length - 1) &&
                   encode_resumption(&recorder->encoder, (Text){(char *)json.bytes, json.length}, rotation->standing,
                                     &recorder->outbox);
    buffer_free(&json);
    rotation->piece_began = progress[0];
    return append(recorder, encoded);
}

static int move_on(Recorder *recorder, const int64_t *progress, const struct stat *current, bool replace) {
    int error = append(recorder, encode_end(&recorder->encoder, progress[0], "continued", NULL, &recorder->outbox));
    if (!error && replace) error = replace_file(recorder->rotation, recorder->file.path, current);
    if (error || (error = destination_open(&recorder->file, recorder->file.path, true))) return error;
    return begin_piece(recorder, progress);
}

int rotation_turn(Recorder *recorder, const int64_t *progress) {
    Rotation *rotation = recorder->rotation;
    struct stat current;
    if (!rotation || recorder->failed || stat(recorder->file.path, &current)) return 0;
    if (!S_ISREG(current.st_mode)) return 0;  // Such as /dev/null, which must never be replaced.
    RotationRule rule = rotation->rule;
    bool ours = current.st_ino == recorder->file.inode;
    if (!rule.leads) return ours || recorder->closed ? 0 : move_on(recorder, progress, &current, false);
    if (!ours) return 0;  // Someone moved it away, and what has the path now is not ours to touch.
    bool due = (rule.size && current.st_size >= rule.size) || (rule.age && progress[0] - rotation->piece_began >= rule.age);
    int error = due && !recorder->closed ? move_on(recorder, progress, &current, true) : 0;
    delete_oldest(rotation, stat(recorder->file.path, &current) ? 0 : current.st_size);
    return error;
}

void rotation_free(Recorder *recorder) {
    Rotation *rotation = recorder->rotation;
    if (!rotation) return;
    for (int index = 0; index < MAX_TABLES; index++) batch_free(&rotation->standing[index]);
    BUFFER_EACH(Piece, piece, &rotation->pieces) free(piece->path);
    buffer_free(&rotation->pieces);
    buffer_free(&rotation->file_header);
    buffer_free(&rotation->begin);
    free(rotation);
    recorder->rotation = NULL;
}

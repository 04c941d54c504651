// Small text files of the kernel.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "support/buffer.h"

// Terminates the text and returns its length, or -1.
int read_text(const char *path, char *text, size_t size);
int read_text_at(int fd, char *text, size_t size);

// The number after `key` at the start of a line. With an empty key, the number that the text starts with.
bool number_after(const char *text, const char *key, int64_t *number);

// Replaces `numbers` by the names in a folder such as /proc/self/task, as ints.
bool list_numbers(const char *folder, Buffer *numbers);

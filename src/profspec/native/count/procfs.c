#include "count/procfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

int read_text_at(int fd, char *text, size_t size) {
    ssize_t length = pread(fd, text, size - 1, 0);
    text[length > 0 ? length : 0] = 0;
    return (int)length;
}

int read_text(const char *path, char *text, size_t size) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return -1;
    int length = read_text_at(fd, text, size);
    close(fd);
    return length;
}

bool number_after(const char *text, const char *key, int64_t *number) {
    size_t length = strlen(key);
    while (strncmp(text, key, length)) {
        if (!(text = strchr(text, '\n'))) return false;
        text++;
    }
    char *end;
    *number = strtoll(text + length, &end, 10);
    return end != text + length;
}

bool list_numbers(const char *folder, Buffer *numbers) {
    numbers->length = 0;
    DIR *listing = opendir(folder);
    if (!listing) return false;
    bool whole = true;
    for (struct dirent *entry; whole && (entry = readdir(listing));)
        if (entry->d_name[0] != '.') whole = BUFFER_PUT(numbers, int, atoi(entry->d_name));
    closedir(listing);
    return whole;
}

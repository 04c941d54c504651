// The capture filter's pattern rule on UTF-8, for code that cannot call Python. A test ties it to the contract's.
#pragma once

#include <stdbool.h>
#include <stddef.h>

static inline size_t glob_next_character(const char *text, size_t at, size_t length) {
    do at++;
    while (at < length && (text[at] & 0xC0) == 0x80);
    return at;
}

static inline bool glob_matches(const char *pattern, size_t pattern_length, const char *name, size_t name_length) {
    size_t p = 0, n = 0, after_star = 0, star_took_to = 0;
    while (n < name_length) {
        if (p < pattern_length && pattern[p] == '*') {
            after_star = ++p;
            star_took_to = n;
        } else if (p < pattern_length && (pattern[p] == '?' || pattern[p] == name[n])) {
            n = pattern[p++] == '?' ? glob_next_character(name, n, name_length) : n + 1;
        } else if (after_star) {
            p = after_star;
            n = star_took_to = glob_next_character(name, star_took_to, name_length);
        } else {
            return false;
        }
    }
    while (p < pattern_length && pattern[p] == '*') p++;
    return p == pattern_length;
}

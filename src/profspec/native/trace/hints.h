// For the code that runs on every traced call, where each nanosecond is 2% of a small function.
#pragma once

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define HOT static inline __attribute__((always_inline))
#define HIDDEN extern __attribute__((visibility("hidden")))  // Reached directly, not through the table of offsets.

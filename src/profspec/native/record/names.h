// Interned strings, functions and stack frames. Ids are shared by all sessions and last as long as the process,
// so each kind has a limit, past which a placeholder is returned and the cut is counted. Safe on any thread.
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

typedef uint32_t StringId, FunctionId, StackId;

typedef struct {
    const char *bytes;
    size_t length;
} Text;

typedef struct {
    StringId name, file;
    int32_t line;
} FunctionName;

typedef struct {
    StackId parent;
    FunctionId function;
    int32_t line;
} FrameName;

enum { MAX_NAME_BYTES = 4096, MAX_STRINGS = 1 << 20, MAX_FUNCTIONS = 1 << 20, MAX_FRAMES = 1 << 22 };

StringId intern_text(Text text);
// For the profiler's own words, which still find room once the program's names have used up theirs.
StringId intern_own(Text text);
StringId intern(const char *terminated);
FunctionId intern_function(FunctionName function);
StackId intern_frame(FrameName frame);

Text string_of(StringId id);  // The bytes never move.
FunctionName function_of(FunctionId id);
FrameName frame_of(StackId id);

extern StackId cut_stack;             // The outermost frame of a stack that was too deep.
extern _Atomic int64_t names_refused;  // How often a limit was hit.

// A thread's name is kept in a small table, where a newer thread may displace it.
enum { MAX_THREAD_NAME_BYTES = 120 };
void name_thread(int tid, Text name);
// Copies the name and returns its version, which differs after each change. 0 if there is none.
uint64_t thread_name_of(int tid, char name[MAX_THREAD_NAME_BYTES], size_t *length);

void names_init(void);

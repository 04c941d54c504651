// The text of the functions whose lines are traced. It is read when a function first matches, and goes into the
// bundle with the function's first line, so that a process that is killed leaves it too.
#pragma once

#include "trace/view.h"

typedef struct {
    int first_line, last_line;
    size_t length;  // 0 unless its file is on disk and the text is UTF-8. Python then looks for it, at a flush.
    char text[];
} Source;

void source_keep(View *view, FunctionId function, PyCodeObject *code);           // With the GIL.
void source_describe(Listener *listener, const View *view, FunctionId function);  // Under LOCK_ROWS.
void sources_init(void);

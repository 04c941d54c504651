// A file in memory, for a runtime to write its profile to. These keep the GIL, which would take long to get back.
#include "module.h"

#include <linux/memfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "count/io.h"

static PyObject *open_memory_file(PyObject *module, PyObject *unused) {
    long descriptor = syscall(SYS_memfd_create, "profspec-runtime", MFD_CLOEXEC);  // Older C libraries have no wrapper.
    return descriptor < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(descriptor);
}

static PyObject *read_whole(int descriptor) {
    off_t size = lseek(descriptor, 0, SEEK_END);
    if (size < 0) return PyErr_SetFromErrno(PyExc_OSError);
    io_note_written(size);
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, size);
    for (off_t at = 0, count; bytes && at < size; at += count) {
        errno = EIO;
        io_note_read(count = pread(descriptor, PyBytes_AS_STRING(bytes) + at, (size_t)(size - at), at));
        if (count > 0) continue;
        PyErr_SetFromErrno(PyExc_OSError);
        Py_CLEAR(bytes);
    }
    return bytes;
}

static PyObject *close_memory_file(PyObject *module, PyObject *given) {
    int descriptor = PyObject_AsFileDescriptor(given);
    if (descriptor < 0) return NULL;
    PyObject *bytes = read_whole(descriptor);
    close(descriptor);
    return bytes;
}

int memory_files_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"open_memory_file", open_memory_file, METH_NOARGS},
        {"close_memory_file", close_memory_file, METH_O},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions);
}

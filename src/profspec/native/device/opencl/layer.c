// The entry points that an OpenCL loader looks for in each library that OPENCL_LAYERS names.
#include "device/opencl/layer.h"

#include <dlfcn.h>
#include <link.h>

#include "device/spool.h"

enum { MOST_ENTRIES = 512 };

Functions next;
static void *dispatch[MOST_ENTRIES];
static atomic_int loaders;

cl_int answer(const void *bytes, size_t length, size_t room, void *value, size_t *size) {
    if (value && room < length) return CL_INVALID_VALUE;
    if (value) memcpy(value, bytes, length);
    if (size) *size = length;
    return 0;
}

EXPORTED cl_int clGetLayerInfo(INFO) {
    if (what == CL_LAYER_API_VERSION) return answer(&(cl_uint){CL_LAYER_API_VERSION_100}, 4, room, value, size);
    return what == CL_LAYER_NAME ? answer("profspec", sizeof "profspec", room, value, size) : CL_INVALID_VALUE;
}

static void stand_in_front_of(void *const *target, cl_uint entries) {
    Functions ours = {0};
    wrap_queues(&ours);
    wrap_kernels(&ours);
    wrap_buffers(&ours);
    wrap_commands(&ours);
    wrap_extensions(&ours);
#define LINK(index, result, name, ...)                  \
    next.name = index < entries ? target[index] : NULL; \
    if (next.name) dispatch[index] = ours.name;
    OPENCL_FUNCTIONS(LINK)
}

// A process may hold two loaders. The first one's functions serve both, since each object carries its driver's table.
EXPORTED cl_int clInitLayer(cl_uint entries, void *const *target, cl_uint *entries_out, void ***dispatch_out) {
    static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
    if (!target || !entries_out || !dispatch_out || entries <= 107) return CL_INVALID_VALUE;
    pthread_mutex_lock(&starting);
    if (!loaders) {
        stand_in_front_of(target, entries);
        spool_open(OPENCL, NULL);
    }
    loaders++;
    pthread_mutex_unlock(&starting);
    *entries_out = entries < MOST_ENTRIES ? entries : MOST_ENTRIES;
    *dispatch_out = dispatch;  // A loader fills the gaps.
    return 0;
}

EXPORTED cl_int clInitLayerWithProperties(cl_uint entries, void *const *target, cl_uint *entries_out,
                                          void ***dispatch_out, const cl_ulong *properties) {
    return clInitLayer(entries, target, entries_out, dispatch_out);
}

EXPORTED cl_int clDeinitLayer(void) { return 0; }

static int note_library(struct dl_phdr_info *library, size_t size, void *paths) {
    if (library->dlpi_name[0]) buffer_append(paths, library->dlpi_name, strlen(library->dlpi_name) + 1);
    return 0;
}

// Every driver defines this function. So does a loader, which is known by its name.
static bool is_driver(const char *path) {
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    void *function = library ? dlsym(library, "clGetExtensionFunctionAddress") : NULL;
    Dl_info home;
    bool driver = function && dladdr(function, &home) && !strstr(basename(home.dli_fname), "libOpenCL");
    if (library) dlclose(library);
    return driver;
}

// Whether OpenCL is at work in this process without the layer. Asking a loader would initialise it.
EXPORTED bool profspec_opencl_bypassed(void) {
    if (loaders) return false;
    Buffer paths = {0};
    bool found = false;
    dl_iterate_phdr(note_library, &paths);
    for (size_t at = 0; at < paths.length && !found; at += strlen((char *)paths.bytes + at) + 1)
        found = is_driver((char *)paths.bytes + at);
    buffer_free(&paths);
    return found && !loaders;
}

EXPORTED int profspec_opencl_loaders(void) { return loaders; }

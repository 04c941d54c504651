// plain KERNELS MODE: an OpenCL program that knows nothing of profspec. It prints what it saw.
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#define CL_ENABLE_BETA_EXTENSIONS
#include <CL/cl_ext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHECK(call) if (call) exit(fprintf(stderr, "%s failed\n", #call) ? 99 : 99)
#define FIND(name) typeof(&name) name = clGetExtensionFunctionAddressForPlatform(platform, #name)

static cl_platform_id platform;
static cl_device_id devices[2];
static cl_context context;
static cl_kernel kernel;
static const size_t SIZE = 4, ONE = 1;

static void launch(cl_command_queue queue, cl_event *event) {
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &SIZE, &ONE, 0, NULL, event));
}

static void timed(void) {
    cl_command_queue queue = clCreateCommandQueue(context, devices[1], CL_QUEUE_PROFILING_ENABLE, NULL);
    for (int count = 0; count < 100; count++) {
        cl_event event;
        cl_ulong start, end;
        launch(queue, &event);
        CHECK(clWaitForEvents(1, &event));
        CHECK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL));
        CHECK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL));
        CHECK(clReleaseEvent(event));
        fprintf(stderr, "%llu\n", (unsigned long long)(end - start));
    }
    clReleaseCommandQueue(queue);
}

static void show_properties(const cl_queue_properties *given) {
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, devices[0], given, NULL);
    cl_queue_properties list[8] = {0}, flags;
    size_t size = 0;
    CHECK(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof flags, &flags, NULL));
    cl_int status = clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, sizeof list, list, &size);
    printf("%d %d %zu %d %d\n", (int)flags, status, size, (int)list[0], (int)list[1]);
    launch(queue, NULL);
    CHECK(clFinish(queue));
}

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

// Buffer 1 has 2 kernels and buffer 2 has 300. Each is launched twice.
static void command_buffers(cl_command_queue queue) {
    FIND(clCreateCommandBufferKHR);
    FIND(clCommandNDRangeKernelKHR);
    FIND(clFinalizeCommandBufferKHR);
    FIND(clEnqueueCommandBufferKHR);
    for (int length = 2; length <= 300; length += 298) {
        cl_command_buffer_khr buffer = clCreateCommandBufferKHR(1, &queue, NULL, NULL);
        for (int count = 0; count < length; count++)
            CHECK(clCommandNDRangeKernelKHR(buffer, NULL, NULL, kernel, 1, NULL, &SIZE, &ONE, 0, NULL, NULL, NULL));
        CHECK(clFinalizeCommandBufferKHR(buffer));
        for (int count = 0; count < 2; count++) {
            long long before = now();
            CHECK(clEnqueueCommandBufferKHR(0, NULL, buffer, 0, NULL, NULL));
            CHECK(clFinish(queue));
            fprintf(stderr, "%lld\n", now() - before);
            // PoCL marks a buffer as free to launch again a moment after its queue has finished.
            FIND(clGetCommandBufferInfoKHR);
            for (cl_uint state = CL_COMMAND_BUFFER_STATE_PENDING_KHR; state == CL_COMMAND_BUFFER_STATE_PENDING_KHR;)
                CHECK(clGetCommandBufferInfoKHR(buffer, CL_COMMAND_BUFFER_STATE_KHR, sizeof state, &state, NULL));
        }
    }
}

static void images_and_shared_memory(cl_command_queue queue) {
    cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
    cl_mem image = clCreateImage(context, 0, &format, &(cl_image_desc){CL_MEM_OBJECT_IMAGE2D, 16, 8}, NULL, NULL);
    static char pixels[512];
    CHECK(clEnqueueWriteImage(queue, image, 1, (size_t[]){0, 0, 0}, (size_t[]){16, 2, 1}, 0, 0, pixels, 0, NULL, NULL));
    CHECK(clEnqueueBarrier(queue));
    void *shared = clSVMAlloc(context, CL_MEM_READ_WRITE, 256, 0);
    CHECK(clEnqueueSVMMemcpy(queue, 1, shared, pixels, 200, 0, NULL, NULL));
    CHECK(clFinish(queue));
    clSVMFree(context, shared);
}

int main(int count, char **arguments) {
    static char source[4096];
    CHECK(!fread(source, 1, sizeof source - 1, fopen(arguments[1], "r")));
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 2, devices, NULL));
    context = clCreateContext(NULL, 2, devices, NULL, NULL, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, (const char *[]){source}, NULL, NULL);
    CHECK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    kernel = clCreateKernel(program, "add_one", NULL);
    int values[4] = {0};
    cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof values, values, NULL);
    CHECK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    cl_command_queue queue = clCreateCommandQueue(context, devices[0], 0, NULL);
    const char *mode = arguments[2];
    if (!strcmp(mode, "timed")) timed();
    if (!strcmp(mode, "buffers")) command_buffers(queue);
    if (!strcmp(mode, "images")) images_and_shared_memory(queue);
    if (!strcmp(mode, "properties")) {
        show_properties(NULL);
        show_properties((cl_queue_properties[]){0});
        show_properties((cl_queue_properties[]){CL_QUEUE_PROPERTIES, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0});
    }
    CHECK(clEnqueueReadBuffer(queue, buffer, 1, 0, sizeof values, values, 0, NULL, NULL));
    printf("%d\n", values[3]);
    if (!strcmp(mode, "killed")) raise(SIGKILL);
    return strcmp(mode, "timed") ? 0 : 7;
}

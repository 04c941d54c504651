// The part of OpenCL that the layer uses, so that it builds without OpenCL's headers.
// tests/device/opencl_headers.c checks every line against them.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;
typedef struct _cl_command_buffer_khr *cl_command_buffer_khr;
struct _cl_image_format;
struct _cl_image_desc;

#define OPENCL_CONSTANTS(X)                      \
    X(CL_COMPLETE, 0)                            \
    X(CL_QUEUED, 3)                              \
    X(CL_OUT_OF_HOST_MEMORY, -6)                 \
    X(CL_PROFILING_INFO_NOT_AVAILABLE, -7)       \
    X(CL_INVALID_VALUE, -30)                     \
    X(CL_INVALID_COMMAND_BUFFER_KHR, -1138)      \
    X(CL_DEVICE_TYPE_ALL, 0xFFFFFFFF)            \
    X(CL_DEVICE_NAME, 0x102B)                    \
    X(CL_DRIVER_VERSION, 0x102D)                 \
    X(CL_DEVICE_VERSION, 0x102F)                 \
    X(CL_DEVICE_PLATFORM, 0x1031)                \
    X(CL_DEVICE_PARENT_DEVICE, 0x1042)           \
    X(CL_CONTEXT_DEVICES, 0x1081)                \
    X(CL_QUEUE_PROPERTIES, 0x1093)               \
    X(CL_QUEUE_PROPERTIES_ARRAY, 0x1098)         \
    X(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 1) \
    X(CL_QUEUE_PROFILING_ENABLE, 2)              \
    X(CL_QUEUE_ON_DEVICE, 4)                     \
    X(CL_MEM_SIZE, 0x1102)                       \
    X(CL_MEM_ASSOCIATED_MEMOBJECT, 0x1107)       \
    X(CL_IMAGE_ELEMENT_SIZE, 0x1111)             \
    X(CL_KERNEL_FUNCTION_NAME, 0x1190)           \
    X(CL_KERNEL_NUM_ARGS, 0x1191)                \
    X(CL_KERNEL_PROGRAM, 0x1194)                 \
    X(CL_EVENT_COMMAND_QUEUE, 0x11D0)            \
    X(CL_EVENT_COMMAND_EXECUTION_STATUS, 0x11D3) \
    X(CL_PROFILING_COMMAND_QUEUED, 0x1280)       \
    X(CL_PROFILING_COMMAND_START, 0x1282)        \
    X(CL_PROFILING_COMMAND_END, 0x1283)          \
    X(CL_LAYER_API_VERSION, 0x4240)              \
    X(CL_LAYER_NAME, 0x4241)                     \
    X(CL_LAYER_API_VERSION_100, 100)

#define AS_CONSTANT(name, value) name = value,
enum { OPENCL_CONSTANTS(AS_CONSTANT) };

// Runs of parameters that many functions share.
#define INFO cl_uint what, size_t room, void *value, size_t *size
#define EVENTS cl_uint waits, const cl_event *wait_list, cl_event *event
#define PASS_EVENTS waits, wait_list, event
#define SIZES const size_t *
#define IMAGE const struct _cl_image_format *format, const struct _cl_image_desc *shape, void *data, cl_int *status
#define BUILT void (*notify)(cl_program, void *), void *argument

// Each function's place in a loader's dispatch table, and its type.
#define OPENCL_FUNCTIONS(X)                                                                                           \
    X(0, cl_int, clGetPlatformIDs, cl_uint, cl_platform_id *, cl_uint *)                                              \
    X(2, cl_int, clGetDeviceIDs, cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *)                        \
    X(3, cl_int, clGetDeviceInfo, cl_device_id, INFO)                                                                 \
    X(8, cl_int, clGetContextInfo, cl_context, INFO)                                                                  \
    X(9, cl_command_queue, clCreateCommandQueue, cl_context, cl_device_id, cl_ulong, cl_int *)                        \
    X(12, cl_int, clGetCommandQueueInfo, cl_command_queue, INFO)                                                      \
    X(14, cl_mem, clCreateBuffer, cl_context, cl_ulong, size_t, void *, cl_int *)                                     \
    X(15, cl_mem, clCreateImage2D, cl_context, cl_ulong, const struct _cl_image_format *, size_t, size_t, size_t,     \
      void *, cl_int *)                                                                                               \
    X(16, cl_mem, clCreateImage3D, cl_context, cl_ulong, const struct _cl_image_format *, size_t, size_t, size_t,     \
      size_t, size_t, void *, cl_int *)                                                                               \
    X(20, cl_int, clGetMemObjectInfo, cl_mem, INFO)                                                                   \
    X(21, cl_int, clGetImageInfo, cl_mem, INFO)                                                                       \
    X(30, cl_int, clBuildProgram, cl_program, cl_uint, const cl_device_id *, const char *, BUILT)                     \
    X(34, cl_kernel, clCreateKernel, cl_program, const char *, cl_int *)                                              \
    X(35, cl_int, clCreateKernelsInProgram, cl_program, cl_uint, cl_kernel *, cl_uint *)                              \
    X(39, cl_int, clGetKernelInfo, cl_kernel, INFO)                                                                   \
    X(42, cl_int, clGetEventInfo, cl_event, INFO)                                                                     \
    X(43, cl_int, clRetainEvent, cl_event)                                                                            \
    X(44, cl_int, clReleaseEvent, cl_event)                                                                           \
    X(45, cl_int, clGetEventProfilingInfo, cl_event, INFO)                                                            \
    X(46, cl_int, clFlush, cl_command_queue)                                                                          \
    X(48, cl_int, clEnqueueReadBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *, EVENTS)             \
    X(49, cl_int, clEnqueueWriteBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, const void *, EVENTS)      \
    X(50, cl_int, clEnqueueCopyBuffer, cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t, EVENTS)              \
    X(51, cl_int, clEnqueueReadImage, cl_command_queue, cl_mem, cl_uint, SIZES, SIZES, size_t, size_t, void *,        \
      EVENTS)                                                                                                         \
    X(52, cl_int, clEnqueueWriteImage, cl_command_queue, cl_mem, cl_uint, SIZES, SIZES, size_t, size_t, const void *, \
      EVENTS)                                                                                                         \
    X(53, cl_int, clEnqueueCopyImage, cl_command_queue, cl_mem, cl_mem, SIZES, SIZES, SIZES, EVENTS)                  \
    X(54, cl_int, clEnqueueCopyImageToBuffer, cl_command_queue, cl_mem, cl_mem, SIZES, SIZES, size_t, EVENTS)         \
    X(55, cl_int, clEnqueueCopyBufferToImage, cl_command_queue, cl_mem, cl_mem, size_t, SIZES, SIZES, EVENTS)         \
    X(56, void *, clEnqueueMapBuffer, cl_command_queue, cl_mem, cl_uint, cl_ulong, size_t, size_t, EVENTS, cl_int *)  \
    X(57, void *, clEnqueueMapImage, cl_command_queue, cl_mem, cl_uint, cl_ulong, SIZES, SIZES, size_t *, size_t *,   \
      EVENTS, cl_int *)                                                                                               \
    X(58, cl_int, clEnqueueUnmapMemObject, cl_command_queue, cl_mem, void *, EVENTS)                                  \
    X(59, cl_int, clEnqueueNDRangeKernel, cl_command_queue, cl_kernel, cl_uint, SIZES, SIZES, SIZES, EVENTS)          \
    X(60, cl_int, clEnqueueTask, cl_command_queue, cl_kernel, EVENTS)                                                 \
    X(61, cl_int, clEnqueueNativeKernel, cl_command_queue, void (*)(void *), void *, size_t, cl_uint, const cl_mem *, \
      const void **, EVENTS)                                                                                          \
    X(64, cl_int, clEnqueueBarrier, cl_command_queue)                                                                 \
    X(65, void *, clGetExtensionFunctionAddress, const char *)                                                        \
    X(83, cl_int, clSetMemObjectDestructorCallback, cl_mem, void (*)(cl_mem, void *), void *)                         \
    X(86, cl_int, clEnqueueReadBufferRect, cl_command_queue, cl_mem, cl_uint, SIZES, SIZES, SIZES, size_t, size_t,    \
      size_t, size_t, void *, EVENTS)                                                                                 \
    X(87, cl_int, clEnqueueWriteBufferRect, cl_command_queue, cl_mem, cl_uint, SIZES, SIZES, SIZES, size_t, size_t,   \
      size_t, size_t, const void *, EVENTS)                                                                           \
    X(88, cl_int, clEnqueueCopyBufferRect, cl_command_queue, cl_mem, cl_mem, SIZES, SIZES, SIZES, size_t, size_t,     \
      size_t, size_t, EVENTS)                                                                                         \
    X(96, cl_mem, clCreateImage, cl_context, cl_ulong, IMAGE)                                                         \
    X(99, cl_program, clLinkProgram, cl_context, cl_uint, const cl_device_id *, const char *, cl_uint,                \
      const cl_program *, BUILT, cl_int *)                                                                            \
    X(102, cl_int, clEnqueueFillBuffer, cl_command_queue, cl_mem, const void *, size_t, size_t, size_t, EVENTS)       \
    X(103, cl_int, clEnqueueFillImage, cl_command_queue, cl_mem, const void *, SIZES, SIZES, EVENTS)                  \
    X(104, cl_int, clEnqueueMigrateMemObjects, cl_command_queue, cl_uint, const cl_mem *, cl_ulong, EVENTS)           \
    X(105, cl_int, clEnqueueMarkerWithWaitList, cl_command_queue, EVENTS)                                             \
    X(106, cl_int, clEnqueueBarrierWithWaitList, cl_command_queue, EVENTS)                                            \
    X(107, void *, clGetExtensionFunctionAddressForPlatform, cl_platform_id, const char *)                            \
    X(123, cl_command_queue, clCreateCommandQueueWithProperties, cl_context, cl_device_id, const cl_ulong *,          \
      cl_int *)                                                                                                       \
    X(126, void *, clSVMAlloc, cl_context, cl_ulong, size_t, cl_uint)                                                 \
    X(127, void, clSVMFree, cl_context, void *)                                                                       \
    X(128, cl_int, clEnqueueSVMFree, cl_command_queue, cl_uint, void **,                                              \
      void (*)(cl_command_queue, cl_uint, void **, void *), void *, EVENTS)                                           \
    X(129, cl_int, clEnqueueSVMMemcpy, cl_command_queue, cl_uint, void *, const void *, size_t, EVENTS)               \
    X(130, cl_int, clEnqueueSVMMemFill, cl_command_queue, void *, const void *, size_t, size_t, EVENTS)               \
    X(131, cl_int, clEnqueueSVMMap, cl_command_queue, cl_uint, cl_ulong, void *, size_t, EVENTS)                      \
    X(132, cl_int, clEnqueueSVMUnmap, cl_command_queue, void *, EVENTS)                                               \
    X(137, cl_kernel, clCloneKernel, cl_kernel, cl_int *)                                                             \
    X(139, cl_int, clEnqueueSVMMigrateMem, cl_command_queue, cl_uint, const void **, SIZES, cl_ulong, EVENTS)         \
    X(146, cl_mem, clCreateBufferWithProperties, cl_context, const cl_ulong *, cl_ulong, size_t, void *, cl_int *)    \
    X(147, cl_mem, clCreateImageWithProperties, cl_context, const cl_ulong *, cl_ulong, IMAGE)

typedef cl_command_buffer_khr (*CreateCommandBuffer)(cl_uint, const cl_command_queue *, const cl_ulong *, cl_int *);
typedef cl_int (*EnqueueCommandBuffer)(cl_uint, cl_command_queue *, cl_command_buffer_khr, EVENTS);

#define AS_MEMBER(index, result, name, ...) result (*name)(__VA_ARGS__);
typedef struct {
    OPENCL_FUNCTIONS(AS_MEMBER)
} Functions;

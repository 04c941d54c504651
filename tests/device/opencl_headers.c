// Compiles only if device/opencl/api.h agrees with OpenCL's own headers.
#include "device/opencl/api.h"

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#define CL_ENABLE_BETA_EXTENSIONS
#include <CL/cl_layer.h>

#define SAME(one, other) __builtin_types_compatible_p(one, other)

#define CHECK_CONSTANT(name, value) _Static_assert(name == (value), #name);
OPENCL_CONSTANTS(CHECK_CONSTANT)

#define CHECK_FUNCTION(index, result, name, ...)                                      \
    _Static_assert(offsetof(cl_icd_dispatch, name) == index * sizeof(void *), #name); \
    _Static_assert(SAME(typeof(&name), result (*)(__VA_ARGS__)), #name);
OPENCL_FUNCTIONS(CHECK_FUNCTION)

_Static_assert(SAME(typeof(&clCreateCommandBufferKHR), CreateCommandBuffer), "");
_Static_assert(SAME(typeof(&clEnqueueCommandBufferKHR), EnqueueCommandBuffer), "");
_Static_assert(SAME(typeof(&clGetLayerInfo), cl_int (*)(INFO)), "");
_Static_assert(SAME(typeof(&clInitLayer),
                    cl_int (*)(cl_uint, const cl_icd_dispatch *, cl_uint *, const cl_icd_dispatch **)), "");

// The layer takes the command buffer from the first argument, and the kernel from the fourth.
cl_int record(cl_command_buffer_khr buffer, cl_kernel kernel) {
    return clCommandNDRangeKernelKHR(buffer, NULL, NULL, kernel, 1, NULL, NULL, NULL, 0, NULL, NULL, NULL);
}

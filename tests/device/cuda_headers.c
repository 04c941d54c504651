// Compiles only if device/cuda/api.h agrees with NVIDIA's own headers.
#include <cupti.h>

#include "cuda_records.h"

#define ACTIVITY_RECORD CUpti_Activity
#include "device/cuda/api.h"

#define CHECK_CONSTANT(name, value) _Static_assert(CUPTI_##name == (value), #name);
CUPTI_CONSTANTS(CHECK_CONSTANT)

// An enumeration is compatible with the unsigned integer that stands for it.
#define CHECK_FIELD(record, field, type, offset)                                   \
    _Static_assert(offsetof(record##Record, field) == offset, #record "." #field); \
    _Static_assert(__builtin_types_compatible_p(typeof(((record##Record *)0)->field), type), #record "." #field);
CUPTI_FIELDS(CHECK_FIELD)

#define CHECK_FUNCTION(name, ...) \
    _Static_assert(__builtin_types_compatible_p(typeof(&name), uint32_t (*)(__VA_ARGS__)), #name);
CUPTI_FUNCTIONS(CHECK_FUNCTION)
DRIVER_FUNCTIONS(CHECK_FUNCTION)

_Static_assert(CUPTI_ERROR_INSUFFICIENT_PRIVILEGES == 35 && CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED == 39 &&
               CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES == 40, "as in backends/device/cuda.py");

// The part of CUPTI and of CUDA's driver that the collector uses, so that it builds without NVIDIA's headers.
// tests/device/cuda_headers.c checks every line against them.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Each is NVIDIA's name without `CUPTI_`.
#define CUPTI_CONSTANTS(X)                          \
    X(ACTIVITY_KIND_MEMCPY, 1)                      \
    X(ACTIVITY_KIND_MEMSET, 2)                      \
    X(ACTIVITY_KIND_CONCURRENT_KERNEL, 10)          \
    X(ACTIVITY_KIND_MEMCPY2, 22)                    \
    X(ACTIVITY_KIND_MEMORY2, 49)                    \
    X(ACTIVITY_MEMCPY_KIND_HTOD, 1)                 \
    X(ACTIVITY_MEMCPY_KIND_DTOH, 2)                 \
    X(ACTIVITY_MEMCPY_KIND_HTOA, 3)                 \
    X(ACTIVITY_MEMCPY_KIND_ATOH, 4)                 \
    X(ACTIVITY_MEMCPY_KIND_ATOA, 5)                 \
    X(ACTIVITY_MEMCPY_KIND_ATOD, 6)                 \
    X(ACTIVITY_MEMCPY_KIND_DTOA, 7)                 \
    X(ACTIVITY_MEMCPY_KIND_DTOD, 8)                 \
    X(ACTIVITY_MEMCPY_KIND_HTOH, 9)                 \
    X(ACTIVITY_MEMCPY_KIND_PTOP, 10)                \
    X(ACTIVITY_MEMORY_KIND_PAGEABLE, 1)             \
    X(ACTIVITY_MEMORY_KIND_PINNED, 2)               \
    X(ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION, 1) \
    X(ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE, 2)    \
    X(ACTIVITY_FLAG_FLUSH_FORCED, 1)                \
    X(CB_DOMAIN_DRIVER_API, 1)                      \
    X(CB_DOMAIN_RUNTIME_API, 2)                     \
    X(API_ENTER, 0)                                 \
    X(ERROR_MAX_LIMIT_REACHED, 12)

#define AS_CUPTI_CONSTANT(name, value) name = value,
enum { CUPTI_CONSTANTS(AS_CUPTI_CONSTANT) };

// The fields that are read: the record, NVIDIA's name, the type and the offset.
// Records have grown with each version of CUPTI, but these places are the same in 12 and 13.
#define CUPTI_FIELDS(X)                          \
    X(Kernel, kind, uint32_t, 0)                 \
    X(Kernel, start, uint64_t, 16)               \
    X(Kernel, end, uint64_t, 24)                 \
    X(Kernel, deviceId, uint32_t, 40)            \
    X(Kernel, streamId, uint32_t, 48)            \
    X(Kernel, gridX, int32_t, 52)                \
    X(Kernel, gridY, int32_t, 56)                \
    X(Kernel, gridZ, int32_t, 60)                \
    X(Kernel, blockX, int32_t, 64)               \
    X(Kernel, blockY, int32_t, 68)               \
    X(Kernel, blockZ, int32_t, 72)               \
    X(Kernel, correlationId, uint32_t, 92)       \
    X(Kernel, name, const char *, 104)           \
    X(Kernel, graphId, uint32_t, 156)            \
    X(Memcpy, copyKind, uint8_t, 4)              \
    X(Memcpy, bytes, uint64_t, 8)                \
    X(Memcpy, start, uint64_t, 16)               \
    X(Memcpy, end, uint64_t, 24)                 \
    X(Memcpy, deviceId, uint32_t, 32)            \
    X(Memcpy, streamId, uint32_t, 40)            \
    X(Memcpy, correlationId, uint32_t, 44)       \
    X(Memcpy, graphId, uint32_t, 72)             \
    X(MemcpyPtoP, bytes, uint64_t, 8)            \
    X(MemcpyPtoP, start, uint64_t, 16)           \
    X(MemcpyPtoP, end, uint64_t, 24)             \
    X(MemcpyPtoP, deviceId, uint32_t, 32)        \
    X(MemcpyPtoP, streamId, uint32_t, 40)        \
    X(MemcpyPtoP, correlationId, uint32_t, 60)   \
    X(MemcpyPtoP, graphId, uint32_t, 80)         \
    X(Memset, bytes, uint64_t, 8)                \
    X(Memset, start, uint64_t, 16)               \
    X(Memset, end, uint64_t, 24)                 \
    X(Memset, deviceId, uint32_t, 32)            \
    X(Memset, streamId, uint32_t, 40)            \
    X(Memset, correlationId, uint32_t, 44)       \
    X(Memset, graphId, uint32_t, 72)             \
    X(Memory, memoryOperationType, uint32_t, 4)  \
    X(Memory, memoryKind, uint32_t, 8)           \
    X(Memory, correlationId, uint32_t, 12)       \
    X(Memory, address, uint64_t, 16)             \
    X(Memory, bytes, uint64_t, 24)               \
    X(Memory, timestamp, uint64_t, 32)           \
    X(Memory, deviceId, uint32_t, 52)            \
    X(Callback, callbackSite, uint32_t, 0)       \
    X(Callback, functionName, const char *, 8)   \
    X(Callback, functionReturnValue, void *, 24) \
    X(Callback, correlationId, uint32_t, 64)

#define AS_READER(record, field, type, offset)                                \
    static inline type record##_##field(const void *bytes) {                  \
        type value;                                                           \
        __builtin_memcpy(&value, (const char *)bytes + offset, sizeof value); \
        return value;                                                         \
    }
CUPTI_FIELDS(AS_READER)

// CUPTI's enumerations are unsigned integers, and its handles point to these.
struct CUctx_st;
struct CUpti_Subscriber_st;
#ifndef ACTIVITY_RECORD
#define ACTIVITY_RECORD void
#endif

#define CUPTI_FUNCTIONS(X)                                                                                       \
    X(cuptiSubscribe, struct CUpti_Subscriber_st **, void (*)(void *, uint32_t, uint32_t, const void *), void *) \
    X(cuptiUnsubscribe, struct CUpti_Subscriber_st *)                                                            \
    X(cuptiGetCallbackName, uint32_t, uint32_t, const char **)                                                   \
    X(cuptiEnableCallback, uint32_t, struct CUpti_Subscriber_st *, uint32_t, uint32_t)                           \
    X(cuptiGetTimestamp, uint64_t *)                                                                             \
    X(cuptiActivityRegisterCallbacks, void (*)(uint8_t **, size_t *, size_t *),                                  \
      void (*)(struct CUctx_st *, uint32_t, uint8_t *, size_t, size_t))                                          \
    X(cuptiActivityEnable, uint32_t)                                                                             \
    X(cuptiActivityDisable, uint32_t)                                                                            \
    X(cuptiActivityFlushAll, uint32_t)                                                                           \
    X(cuptiActivityGetNextRecord, uint8_t *, size_t, ACTIVITY_RECORD **)                                         \
    X(cuptiActivityGetNumDroppedRecords, struct CUctx_st *, uint32_t, size_t *)

#define DRIVER_FUNCTIONS(X)              \
    X(cuDeviceGet, int *, int)           \
    X(cuDeviceGetName, char *, int, int) \
    X(cuDriverGetVersion, int *)

#define AS_POINTER(name, ...) uint32_t (*name)(__VA_ARGS__);
typedef struct {
    CUPTI_FUNCTIONS(AS_POINTER)
    DRIVER_FUNCTIONS(AS_POINTER)
} Nvidia;

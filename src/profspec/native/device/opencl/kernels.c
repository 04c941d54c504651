// Programs and kernels. A handle's address may be used again, so each creation forgets what it stood for.
#include "device/opencl/layer.h"

static Map programs, kernels;  // Descriptions, by handle.
static Map by_name;            // Some programs make a new kernel object for every launch.

static void note_build(cl_program program, const char *options) {
    Description *description = description_new((Description){
        &device_tables[PROGRAM], {next_id(), (int64_t)api_name(OPENCL), (int64_t)name_of(options ? options : "")}});
    lock_state();
    map_take(&programs, (uintptr_t)program);
    if (description) map_put(&programs, (uintptr_t)program, (uintptr_t)description);
    unlock_state();
}

static cl_int build_program(cl_program program, cl_uint count, const cl_device_id *list, const char *options, BUILT) {
    cl_int status = next.clBuildProgram(program, count, list, options, notify, argument);
    if (!status) note_build(program, options);
    return status;
}

static cl_program link_program(cl_context context, cl_uint count, const cl_device_id *devices, const char *options,
                               cl_uint inputs, const cl_program *parts, BUILT, cl_int *status) {
    cl_program program = next.clLinkProgram(context, count, devices, options, inputs, parts, notify, argument, status);
    if (program) note_build(program, options);
    return program;
}

static const Description *describe(cl_kernel kernel) {
    size_t size;
    char *text = next.clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, 0, NULL, &size) ? NULL : calloc(1, size + 1);
    bool named = text && !next.clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, size, text, NULL);
    Name *name = named ? name_of(text) : NULL;
    free(text);
    if (!name) return NULL;
    cl_program program = NULL;
    cl_uint count;
    next.clGetKernelInfo(kernel, CL_KERNEL_PROGRAM, sizeof program, &program, NULL);
    int64_t arguments = next.clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL) ? ABSENT : count;
    lock_state();
    const Description *home = (Description *)map_get(&programs, (uintptr_t)program);
    uint64_t key = (mix((uintptr_t)home) ^ (uintptr_t)name) | 1;
    Description *description = (Description *)map_get(&by_name, key);
    if (!description || description->needs != home || kernel_name(description) != name)
        description = description_new((Description){&device_tables[KERNEL],
            {next_id(), (int64_t)api_name(OPENCL), (int64_t)name, home ? home->row[0] : 0, arguments}, home});
    if (description) {
        map_put(&by_name, key, (uintptr_t)description);
        map_put(&kernels, (uintptr_t)kernel, (uintptr_t)description);
    }
    unlock_state();
    return description;
}

const Description *kernel_description(cl_kernel kernel) {
    lock_state();
    const Description *known = (Description *)map_get(&kernels, (uintptr_t)kernel);
    unlock_state();
    return known ? known : describe(kernel);
}

static cl_kernel made(cl_kernel kernel) {
    lock_state();
    map_take(&kernels, (uintptr_t)kernel);
    unlock_state();
    return kernel;
}

static cl_kernel create_kernel(cl_program program, const char *name, cl_int *status) {
    return made(next.clCreateKernel(program, name, status));
}

static cl_kernel clone_kernel(cl_kernel kernel, cl_int *status) { return made(next.clCloneKernel(kernel, status)); }

static cl_int create_kernels(cl_program program, cl_uint room, cl_kernel *list, cl_uint *count) {
    cl_uint own_count = 0;
    if (!count && list) count = &own_count;
    cl_int status = next.clCreateKernelsInProgram(program, room, list, count);
    for (cl_uint index = 0; !status && list && index < *count && index < room; index++) made(list[index]);
    return status;
}

void wrap_kernels(Functions *ours) {
    ours->clBuildProgram = build_program;
    ours->clLinkProgram = link_program;
    ours->clCreateKernel = create_kernel;
    ours->clCloneKernel = clone_kernel;
    ours->clCreateKernelsInProgram = create_kernels;
}

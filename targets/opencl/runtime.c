/* OpenCL 1.2, loaded on first use, with one context and one queue that keeps its order. */
#define DEVICE_KIND "OpenCL"
#include "gpu.h"

typedef void *Object;
typedef uint64_t Flags;

enum {
    PLATFORM_NAME = 0x902, CONTEXT_PLATFORM = 0x1084, BUILD_LOG = 0x1183, KERNEL_WORK_GROUP_SIZE = 0x11B0,
    KERNEL_REQUIRED_SIZE = 0x11B1, DEVICE_TYPE = 0x1000, DEVICE_WORK_ITEM_SIZES = 0x1005,
    DEVICE_SINGLE_FP_CONFIG = 0x101B, DEVICE_LOCAL_MEM_SIZE = 0x1023, DEVICE_NAME = 0x102B,
    CPU = 2, GPU = 4, ACCELERATOR = 8, ROUNDS_QUOTIENTS = 1 << 7, READ_WRITE = 1, BLOCKING = 1, MOST_LISTED = 32,
    ALLOCATION_FAILURE = -4, OUT_OF_RESOURCES = -5, OUT_OF_HOST_MEMORY = -6,
};

#define EVENTS uint32_t, const Object *, Object *
#define NO_EVENTS 0, NULL, NULL
#define CALLS(X)                                                                                              \
    X(int, clGetPlatformIDs, uint32_t, Object *, uint32_t *)                                                  \
    X(int, clGetPlatformInfo, Object, uint32_t, size_t, void *, size_t *)                                     \
    X(int, clGetDeviceIDs, Object, Flags, uint32_t, Object *, uint32_t *)                                     \
    X(int, clGetDeviceInfo, Object, uint32_t, size_t, void *, size_t *)                                       \
    X(Object, clCreateContext, const intptr_t *, uint32_t, const Object *, void *, void *, int *)             \
    X(Object, clCreateCommandQueue, Object, Object, Flags, int *)                                             \
    X(Object, clCreateBuffer, Object, Flags, size_t, void *, int *)                                           \
    X(Object, clCreateProgramWithSource, Object, uint32_t, const char **, const size_t *, int *)              \
    X(Object, clCreateKernel, Object, const char *, int *)                                                    \
    X(int, clReleaseContext, Object)                                                                          \
    X(int, clReleaseCommandQueue, Object)                                                                     \
    X(int, clReleaseMemObject, Object)                                                                        \
    X(int, clReleaseProgram, Object)                                                                          \
    X(int, clReleaseKernel, Object)                                                                           \
    X(int, clBuildProgram, Object, uint32_t, const Object *, const char *, void *, void *)                    \
    X(int, clGetProgramBuildInfo, Object, Object, uint32_t, size_t, void *, size_t *)                         \
    X(int, clGetKernelWorkGroupInfo, Object, Object, uint32_t, size_t, void *, size_t *)                      \
    X(int, clSetKernelArg, Object, uint32_t, size_t, const void *)                                            \
    X(int, clEnqueueWriteBuffer, Object, Object, uint32_t, size_t, size_t, const void *, EVENTS)              \
    X(int, clEnqueueReadBuffer, Object, Object, uint32_t, size_t, size_t, void *, EVENTS)                     \
    X(int, clEnqueueCopyBuffer, Object, Object, Object, size_t, size_t, size_t, EVENTS)                       \
    X(int, clEnqueueNDRangeKernel, Object, Object, uint32_t, const size_t *, const size_t *, const size_t *, EVENTS) \
    X(int, clFlush, Object)                                                                                   \
    X(int, clFinish, Object)
#define MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
#define NAME(result, name, ...) #name "\0"

static struct { CALLS(MEMBER) } api;
static Object platform, card, context, queue;
static Flags float_abilities, device_type;
static size_t longest_sides[16]; /* of a work-group, in each of the device's dimensions */

/* A kernel that requires no size loops over a block's threads, so any number of work-items can run it. */
typedef struct {
    Object object;
    size_t most_items;
    bool loops_over_threads;
} Function;

#define CHECKED(code, name, status) (status ? TROUBLE(code, #name " gave error %i.", status) : 0)
#define CALL(code, name, ...) ({ const int status = api.name(__VA_ARGS__); CHECKED(code, name, status); })
#define CREATE(code, result, name, ...) \
    ({ int status = 0; result = api.name(__VA_ARGS__, &status); CHECKED(code, name, status); })

static int no_memory_left(void) {
    return TROUBLE(device_malloc_failed, "%s has no memory left. Free some buffers.", STRING(device.name));
}

/* A driver may put off allocating until a buffer's first use, and only then find that the idle blocks are in the way.
   A command that is refused has done nothing, so it can be given again. */
#define ENQUEUE(code, call, ...)                                                                        \
    ({                                                                                                  \
        int status = api.call(queue, __VA_ARGS__, NO_EVENTS);                                           \
        if (status == ALLOCATION_FAILURE || status == OUT_OF_RESOURCES || status == OUT_OF_HOST_MEMORY) \
            trim_idle(0), api.clFinish(queue), status = api.call(queue, __VA_ARGS__, NO_EVENTS);        \
        status == ALLOCATION_FAILURE ? no_memory_left() : CHECKED(code, call, status);                  \
    })

/* What the program has loaded comes first, so that a debugger can stand in for the library. */
static int load_library(void) {
    static const char *const names[] = {NULL, "libOpenCL.so.1", "libOpenCL.so"};
    details[0] = 0;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        void *library = dlopen(names[i], RTLD_LAZY);
        const char *absent = library ? find_symbols(library, CALLS(NAME), (void **)&api) : NULL;
        if (library && !absent) return 0;
        if (!names[i]) continue;
        if (library) add_details(names[i]), add_details(" lacks "), add_details(absent);
        else add_details(dlerror() ?: names[i]);
        add_details(". ");
    }
    return TROUBLE(gpu_device_error, "there is no library (libOpenCL.so.1) that loads: %sInstall or repair your GPU's "
                                     "driver, or to run on the CPU: apt-get install ocl-icd-libopencl1 pocl-opencl-icd",
                   STRING(details));
}

/* Counts through the devices of these types, on the platforms whose names hold `wanted`. */
static bool choose(const char *wanted, Flags types, uint32_t number) {
    Object platforms[MOST_LISTED], cards[MOST_LISTED];
    uint32_t platform_count = 0;
    api.clGetPlatformIDs(MOST_LISTED, platforms, &platform_count);
    for (uint32_t i = 0; i < platform_count && i < MOST_LISTED; i++) {
        char name[256] = "";
        uint32_t count = 0;
        api.clGetPlatformInfo(platforms[i], PLATFORM_NAME, sizeof name - 1, name, NULL);
        if (!strstr(name, wanted) || api.clGetDeviceIDs(platforms[i], types, MOST_LISTED, cards, &count)) continue;
        if (number < count && number < MOST_LISTED) return platform = platforms[i], card = cards[number], true;
        number -= count;
    }
    return false;
}

static int choose_device(void) {
    const char *wanted = getenv("HL_OCL_PLATFORM_NAME") ?: "", *type = getenv("HL_OCL_DEVICE_TYPE") ?: "";
    Flags types = (strstr(type, "cpu") ? CPU : 0) | (strstr(type, "gpu") ? GPU : 0) |
                  (strstr(type, "acc") ? ACCELERATOR : 0);
    if (*type && !types) return TROUBLE(gpu_device_error, "HL_OCL_DEVICE_TYPE must be cpu, gpu or acc.");
    const int number = halide_get_gpu_device(NULL);
    if (!types) types = choose(wanted, GPU, 0) ? GPU : CPU | ACCELERATOR;
    if (choose(wanted, types, number < 0 ? 0 : number)) return 0;
    if (choose("", CPU | GPU | ACCELERATOR, 0))
        return TROUBLE(gpu_device_error, "no device fits HL_OCL_PLATFORM_NAME=%s, HL_OCL_DEVICE_TYPE=%s and "
                                         "HL_GPU_DEVICE=%i. `clinfo -l` lists those here.",
                       STRING(wanted), STRING(type), number < 0 ? 0 : number);
    return TROUBLE(gpu_device_error, "there is no device. Install your GPU's driver, "
                                     "or to run on the CPU: apt-get install pocl-opencl-icd");
}

#define ASK(property, place, bytes) CALL(gpu_device_error, clGetDeviceInfo, card, property, bytes, place, NULL)

static int driver_open(void) {
    int error = load_library() ?: choose_device() ?: ASK(DEVICE_NAME, device.name, sizeof device.name - 1)
                    ?: ASK(DEVICE_LOCAL_MEM_SIZE, &device.shared_bytes, 8)
                    ?: ASK(DEVICE_SINGLE_FP_CONFIG, &float_abilities, 8) ?: ASK(DEVICE_TYPE, &device_type, 8)
                    ?: ASK(DEVICE_WORK_ITEM_SIZES, longest_sides, sizeof longest_sides);
    const intptr_t properties[] = {CONTEXT_PLATFORM, (intptr_t)platform, 0};
    error = error ?: CREATE(gpu_device_error, context, clCreateContext, properties, 1, &card, NULL, NULL);
    if (error) return error;
    if ((error = CREATE(gpu_device_error, queue, clCreateCommandQueue, context, card, 0)))
        api.clReleaseContext(context);
    return error;
}

static void driver_close(void) { api.clReleaseCommandQueue(queue), api.clReleaseContext(context); }
static int driver_enter(void) { return 0; }
static void driver_leave(void) {}
static int driver_wait(void) { return CALL(device_sync_failed, clFinish, queue); }

static Object object_of(uint64_t memory) { return (Object)(uintptr_t)memory; }

static int driver_allocate(size_t bytes, uint64_t *memory) {
    int status = 0;
    *memory = (uintptr_t)api.clCreateBuffer(context, READ_WRITE, bytes, NULL, &status);
    return status ? TROUBLE(device_malloc_failed, "allocating %u bytes gave error %i.", bytes, status) : 0;
}

static void driver_free(uint64_t memory) { api.clReleaseMemObject(object_of(memory)); }

static uint64_t driver_handle(Place place) {
    Place *held = malloc(sizeof place);
    return held ? *held = place, (uintptr_t)held : 0;
}

static Place driver_place(uint64_t handle) { return *(Place *)object_of(handle); }
static void driver_drop_handle(uint64_t handle) { free(object_of(handle)); }

static int driver_write(Place to, const void *from, size_t bytes) {
    return ENQUEUE(copy_to_device_failed, clEnqueueWriteBuffer, object_of(to.memory), BLOCKING, to.offset, bytes, from);
}

static int driver_read(void *to, Place from, size_t bytes) {
    return ENQUEUE(copy_to_host_failed, clEnqueueReadBuffer, object_of(from.memory), BLOCKING, from.offset, bytes, to);
}

static int driver_copy(Place to, Place from, size_t bytes) {
    return ENQUEUE(device_buffer_copy_failed, clEnqueueCopyBuffer, object_of(from.memory), object_of(to.memory),
                   from.offset, to.offset, bytes);
}

/* PoCL finds what lies between barriers from the shape of the branches, and gets it wrong once those are merged. */
static const char *options_for(const char *source) {
    static const char *const options[2][2] = {
        {"-w", "-w -cl-opt-disable"},
        {"-w -cl-fp32-correctly-rounded-divide-sqrt", "-w -cl-fp32-correctly-rounded-divide-sqrt -cl-opt-disable"}};
    char name[256] = "";
    api.clGetPlatformInfo(platform, PLATFORM_NAME, sizeof name - 1, name, NULL);
    const bool is_fragile = strstr(name, "Portable Computing Language") && strstr(source, "barrier(");
    return options[(float_abilities & ROUNDS_QUOTIENTS) != 0][is_fragile];
}

static int driver_compile(const char *source, void **module) {
    const int error = CREATE(gpu_device_error, *module, clCreateProgramWithSource, context, 1, &source, NULL);
    if (error || !api.clBuildProgram(*module, 1, &card, options_for(source), NULL, NULL)) return error;
    size_t bytes = 0;
    api.clGetProgramBuildInfo(*module, card, BUILD_LOG, 0, NULL, &bytes);
    char *log = malloc(bytes + 1);
    memset(details, 0, sizeof details);
    if (log && !api.clGetProgramBuildInfo(*module, card, BUILD_LOG, bytes, log, NULL))
        memcpy(details, log, bytes < sizeof details ? bytes : sizeof details - 1);
    free(log);
    api.clReleaseProgram(*module);
    return TROUBLE(gpu_device_error, "the kernels do not compile for %s: %s", STRING(device.name),
                   STRING(details));
}

static void driver_drop_module(void *module) { api.clReleaseProgram(module); }

static void driver_drop_function(void *function) {
    if (((Function *)function)->object) api.clReleaseKernel(((Function *)function)->object);
    free(function);
}

#define ASK_KERNEL(property, place) \
    CALL(gpu_device_error, clGetKernelWorkGroupInfo, made->object, card, property, sizeof place, &place, NULL)

static int driver_find(void *module, const char *name, void **function, uint64_t *most_threads) {
    /* On a processor more work-items gain nothing, and the variables of them all must fit on one stack. */
    enum { MOST_THREADS = 1024, ITEMS_ON_A_PROCESSOR = 16 };
    size_t most = 0, required[3] = {0};
    Function *made = *function = malloc(sizeof *made);
    if (!made) return TROUBLE(out_of_memory, "the host has no memory left.");
    const int error = CREATE(gpu_device_error, made->object, clCreateKernel, module, name)
                          ?: ASK_KERNEL(KERNEL_WORK_GROUP_SIZE, most) ?: ASK_KERNEL(KERNEL_REQUIRED_SIZE, required);
    if (error) return driver_drop_function(made), error;
    made->loops_over_threads = !required[0];
    if (most > longest_sides[0]) most = longest_sides[0];
    if (made->loops_over_threads && device_type == CPU && most > ITEMS_ON_A_PROCESSOR) most = ITEMS_ON_A_PROCESSOR;
    made->most_items = most;
    *most_threads = made->loops_over_threads ? MOST_THREADS : most; /* kernels take MOST_THREADS for granted */
    return 0;
}

#define PASS(bytes, value) CALL(device_run_failed, clSetKernelArg, own->object, slot++, bytes, value)

/* For a buffer, a kernel takes its memory and then how many elements into that it starts. */
static int driver_start(const Launch *launch, void *function) {
    const Function *own = function;
    int error = 0;
    uint32_t slot = 0;
    for (uint32_t i = 0; launch->roles[i] && !error; i++) {
        const char role = launch->roles[i];
        if (is_buffer(role)) {
            const halide_buffer_t *buffer = buffer_of(launch, i);
            const Place place = driver_place(buffer->device);
            const Object memory = object_of(place.memory);
            const uint32_t start = place.offset / element_bytes(buffer->type);
            error = PASS(sizeof memory, &memory) ?: PASS(sizeof start, &start);
        } else {
            const uint64_t *word = &launch->arguments[i];
            error = role == SHARED ? PASS(in_words(*word), NULL) : PASS(role - '0', word);
        }
    }
    const int32_t threads = launch->threads;
    if (own->loops_over_threads) error = error ?: PASS(sizeof threads, &threads);
    /* Each work-item takes about as many turns as the others. */
    const size_t turns = (threads - 1) / own->most_items + 1, items = (threads - 1) / turns + 1;
    const size_t all[] = {launch->blocks[0] * items, launch->blocks[1], launch->blocks[2]}, together[] = {items, 1, 1};
    return error ?: ENQUEUE(device_run_failed, clEnqueueNDRangeKernel, own->object, 3, NULL, all, together)
                 ?: CALL(device_run_failed, clFlush, queue);
}

EXPORT_GPU(opencl)

WEAK uintptr_t halide_opencl_get_cl_mem(void *user_context, halide_buffer_t *buffer) {
    return (void)user_context, buffer->device ? driver_place(buffer->device).memory : 0;
}

WEAK uint64_t halide_opencl_get_crop_offset(void *user_context, halide_buffer_t *buffer) {
    return (void)user_context, buffer->device ? driver_place(buffer->device).offset : 0;
}

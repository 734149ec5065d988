/* NVIDIA's driver, loaded on first use. All work goes to the default stream of the device's primary context, which
   is where CUDA's own runtime, CuPy and PyTorch put theirs. */
#define DEVICE_KIND "CUDA"
#include "gpu.h"

typedef unsigned long long Address; /* CUdeviceptr is as wide as a pointer, and this plugin takes only 64 bits */

enum {
    SHARED_BYTES = 8, SHARED_BYTES_IF_ASKED = 97, MAJOR = 75, MINOR = 76, /* of a device */
    MOST_THREADS = 0, ALLOWED_SHARED_BYTES = 8,                          /* of a function */
    ERROR_LOG = 5, ERROR_LOG_BYTES = 6,                                  /* options for compiling */
    SHARED_BYTES_UNASKED = 48 << 10, MOST_BLOCKS_IN_Y_OR_Z = 65535,
};

#define CALLS(X)                                                                       \
    X(cuInit, unsigned)                                                                \
    X(cuGetErrorName, int, const char **)                                              \
    X(cuDeviceGetCount, int *)                                                         \
    X(cuDeviceGet, int *, int)                                                         \
    X(cuDeviceGetName, char *, int, int)                                               \
    X(cuDeviceGetAttribute, int *, int, int)                                           \
    X(cuDevicePrimaryCtxRetain, void **, int)                                          \
    X(cuDevicePrimaryCtxRelease_v2, int)                                               \
    X(cuCtxPushCurrent_v2, void *)                                                     \
    X(cuCtxPopCurrent_v2, void **)                                                     \
    X(cuStreamSynchronize, void *)                                                     \
    X(cuMemAlloc_v2, Address *, size_t)                                                \
    X(cuMemFree_v2, Address)                                                           \
    X(cuMemcpyHtoD_v2, Address, const void *, size_t)                                  \
    X(cuMemcpyDtoH_v2, void *, Address, size_t)                                        \
    X(cuMemcpyDtoD_v2, Address, Address, size_t)                                       \
    X(cuModuleLoadDataEx, void **, const void *, unsigned, int *, void **)             \
    X(cuModuleUnload, void *)                                                          \
    X(cuModuleGetFunction, void **, void *, const char *)                              \
    X(cuFuncGetAttribute, int *, int, void *)                                          \
    X(cuFuncSetAttribute, void *, int, int)                                            \
    X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, \
      void **, void **)
#define MEMBER(name, ...) int (*name)(__VA_ARGS__);
#define NAME(name, ...) #name "\0"

static struct { CALLS(MEMBER) } api;
static int card;
static void *context;

static const char *name_of(int status) {
    const char *name = NULL;
    api.cuGetErrorName(status, &name);
    return name ?: "an unknown error";
}

#define CALL(code, name, ...)                                                      \
    ({                                                                             \
        const int status = api.name(__VA_ARGS__);                                  \
        status ? TROUBLE(code, #name " gave %s.", STRING(name_of(status))) : 0;    \
    })

static int driver_open(void) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!library) {
        details[0] = 0, add_details(dlerror() ?: "");
        return TROUBLE(gpu_device_error, "there is no driver (libcuda.so.1) that loads: %s. "
                                         "Install or repair NVIDIA's driver.", STRING(details));
    }
    const char *absent = find_symbols(library, CALLS(NAME), (void **)&api);
    if (absent)
        return TROUBLE(gpu_device_error, "the driver lacks %s. Install one for CUDA 11 or later.", STRING(absent));
    int count = 0, number = halide_get_gpu_device(NULL), usual = 0, most = 0;
    const int status = api.cuInit(0) ?: api.cuDeviceGetCount(&count);
    if (status || !count)
        return TROUBLE(gpu_device_error, "the driver finds no device (%s). Check nvidia-smi and CUDA_VISIBLE_DEVICES.",
                       STRING(name_of(status)));
    if (number >= count)
        return TROUBLE(gpu_device_error, "there is no device %i among the %i here. Change HL_GPU_DEVICE.",
                       number, count);
    const int error = CALL(gpu_device_error, cuDeviceGet, &card, number < 0 ? 0 : number)
                          ?: CALL(gpu_device_error, cuDeviceGetName, device.name, sizeof device.name - 1, card)
                          ?: CALL(gpu_device_error, cuDeviceGetAttribute, &device.major, MAJOR, card)
                          ?: CALL(gpu_device_error, cuDeviceGetAttribute, &device.minor, MINOR, card)
                          ?: CALL(gpu_device_error, cuDeviceGetAttribute, &usual, SHARED_BYTES, card)
                          ?: CALL(gpu_device_error, cuDeviceGetAttribute, &most, SHARED_BYTES_IF_ASKED, card);
    device.shared_bytes = most > usual ? most : usual;
    return error ?: CALL(gpu_device_error, cuDevicePrimaryCtxRetain, &context, card);
}

static bool is_current;

static int driver_enter(void) {
    const int error = CALL(gpu_device_error, cuCtxPushCurrent_v2, context);
    return is_current = !error, error;
}

static void driver_leave(void) {
    if (is_current) api.cuCtxPopCurrent_v2(&(void *){NULL});
    is_current = false;
}

static void driver_close(void) { api.cuDevicePrimaryCtxRelease_v2(card); }
static int driver_wait(void) { return CALL(device_sync_failed, cuStreamSynchronize, NULL); }

static int driver_allocate(size_t bytes, uint64_t *memory) {
    Address made = 0;
    const int status = api.cuMemAlloc_v2(&made, bytes);
    *memory = made;
    return status ? TROUBLE(device_malloc_failed, "allocating %u bytes gave %s.", bytes, STRING(name_of(status))) : 0;
}

/* Queued kernels may still use it. */
static void driver_free(uint64_t memory) { api.cuStreamSynchronize(NULL), api.cuMemFree_v2(memory); }

static uint64_t driver_handle(Place place) { return place.memory + place.offset; }
static Place driver_place(uint64_t handle) { return (Place){handle, 0}; }
static void driver_drop_handle(uint64_t handle) { (void)handle; }

static int driver_write(Place to, const void *from, size_t bytes) {
    return CALL(copy_to_device_failed, cuMemcpyHtoD_v2, driver_handle(to), from, bytes);
}

static int driver_read(void *to, Place from, size_t bytes) {
    return CALL(copy_to_host_failed, cuMemcpyDtoH_v2, to, driver_handle(from), bytes);
}

static int driver_copy(Place to, Place from, size_t bytes) {
    return CALL(device_buffer_copy_failed, cuMemcpyDtoD_v2, driver_handle(to), driver_handle(from), bytes);
}

static int driver_compile(const char *source, void **module) {
    int options[] = {ERROR_LOG, ERROR_LOG_BYTES};
    void *values[] = {details, (void *)(sizeof details - 1)};
    details[0] = 0;
    const int status = api.cuModuleLoadDataEx(module, source, 2, options, values);
    if (!status) return 0;
    return TROUBLE(gpu_device_error, "the kernels do not compile for %s (%s): %s", STRING(device.name),
                   STRING(name_of(status)), STRING(details));
}

static void driver_drop_module(void *module) { api.cuModuleUnload(module); }
static void driver_drop_function(void *function) { (void)function; }

static int driver_find(void *module, const char *name, void **function, uint64_t *most_threads) {
    int most = 0;
    const int error = CALL(gpu_device_error, cuModuleGetFunction, function, module, name)
                          ?: CALL(gpu_device_error, cuFuncGetAttribute, &most, MOST_THREADS, *function);
    return *most_threads = most, error;
}

/* A kernel takes the first block of this launch in y and in z, since a tall grid needs several. Then for a buffer
   it takes an address, and for shared memory an offset. Each lies in the low bytes of a word. */
static int driver_start(const Launch *launch, void *function) {
    const size_t count = strlen(launch->roles) + 2;
    uint64_t words[count], shared = 0;
    void *slots[count];
    for (size_t i = 0; i < count; i++) slots[i] = &words[i];
    for (int i = 0; launch->roles[i]; i++) {
        const char role = launch->roles[i];
        words[i + 2] = is_buffer(role) ? buffer_of(launch, i)->device : role == SHARED ? shared : launch->arguments[i];
        shared += role == SHARED ? shared_room(launch->arguments[i]) : 0;
    }
    int error = 0;
    if (shared > SHARED_BYTES_UNASKED)
        error = CALL(device_run_failed, cuFuncSetAttribute, function, ALLOWED_SHARED_BYTES, shared);
    for (words[1] = 0; words[1] < launch->blocks[2]; words[1] += MOST_BLOCKS_IN_Y_OR_Z)
        for (words[0] = 0; words[0] < launch->blocks[1] && !error; words[0] += MOST_BLOCKS_IN_Y_OR_Z) {
            unsigned part[2];
            for (int d = 0; d < 2; d++) {
                const uint64_t left = launch->blocks[d + 1] - words[d];
                part[d] = left < MOST_BLOCKS_IN_Y_OR_Z ? left : MOST_BLOCKS_IN_Y_OR_Z;
            }
            error = CALL(device_run_failed, cuLaunchKernel, function, launch->blocks[0], part[0], part[1],
                         launch->threads, 1, 1, shared, NULL, slots, NULL);
        }
    return error;
}

EXPORT_GPU(cuda)

WEAK int halide_cuda_wrap_device_ptr(void *user_context, halide_buffer_t *buffer, uint64_t address) {
    return wrap_native(user_context, buffer, address, &interface);
}

WEAK int halide_cuda_detach_device_ptr(void *user_context, halide_buffer_t *buffer) {
    return halide_device_detach_native(user_context, buffer);
}

WEAK uintptr_t halide_cuda_get_device_ptr(void *user_context, halide_buffer_t *buffer) {
    return (void)user_context, buffer->device;
}

WEAK int halide_cuda_release_unused_device_allocations(void *user_context) {
    return LOAD(opened_by) == getpid() ? ON_DEVICE(trim_idle(0)) : 0;
}

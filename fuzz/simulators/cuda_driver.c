/* Enough of libcuda to run farm's PTX on the processor, one thread at a time. It is built against NVIDIA's own header,
   and refuses what the manual says that a card would. It says nothing of speed, or of what ptxas makes. */
#include <cuda.h>
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ptx_machine.h"

enum { MOST_THREADS = 1024, SHARED_UNASKED = 48 << 10, SHARED_IF_ASKED = 64 << 10, MOST_BYTES = 1 << 30, JUNK = 0xCD };

extern char **environ;
struct CUfunc_st {
    Kernel kernel;
    unsigned shared_bytes;
};

/* For tests to read. */
struct {
    int64_t allocations, frees, uploads, downloads, launches, modules;
} simulator_counts;

static Region regions[REGIONS];
static int is_started, retained;
static __thread int pushed;

#define IN_CONTEXT if (!pushed || !retained) return CUDA_ERROR_INVALID_CONTEXT

CUresult cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    is_started = !flags && !(visible && !*visible);
    return is_started ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
#define NAMED(each) if (error == each) return *name = #each, CUDA_SUCCESS;
    NAMED(CUDA_ERROR_NO_DEVICE) NAMED(CUDA_ERROR_INVALID_CONTEXT) NAMED(CUDA_ERROR_INVALID_VALUE)
    NAMED(CUDA_ERROR_OUT_OF_MEMORY) NAMED(CUDA_ERROR_INVALID_PTX) NAMED(CUDA_ERROR_NOT_FOUND)
    return *name = NULL, CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count) { return *count = 1, is_started ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED; }
CUresult cuDeviceGet(CUdevice *device, int number) {
    return *device = 0, number ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}
CUresult cuDeviceGetName(char *name, int room, CUdevice device) {
    return snprintf(name, room, "a simulated GPU"), CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return *value = SHARED_UNASKED, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return *value = SHARED_IF_ASKED, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = 7, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = 5, CUDA_SUCCESS;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    return retained++, *context = (CUcontext)&retained, CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return retained-- > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuCtxPushCurrent(CUcontext context) {
    return context == (CUcontext)&retained && !pushed++ ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuCtxPopCurrent(CUcontext *context) { return pushed-- > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT; }

CUresult cuStreamSynchronize(CUstream stream) {
    IN_CONTEXT;
    return stream ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    IN_CONTEXT;
    if (!bytes) return CUDA_ERROR_INVALID_VALUE;
    int free_one = FIRST_ALLOCATION;
    while (free_one < REGIONS && regions[free_one].start) free_one++;
    if (bytes > MOST_BYTES || free_one == REGIONS) return CUDA_ERROR_OUT_OF_MEMORY;
    regions[free_one] = (Region){memset(malloc(bytes), JUNK, bytes), bytes};
    return simulator_counts.allocations++, *address = ADDRESS(free_one), CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    IN_CONTEXT;
    if (address % ADDRESS(1)) abort();
    free(reach(regions, address, 1, 1));
    regions[address >> 48] = (Region){NULL, 0};
    return simulator_counts.frees++, CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
    IN_CONTEXT;
    return simulator_counts.uploads++, memcpy(reach(regions, to, bytes, 1), from, bytes), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
    IN_CONTEXT;
    return simulator_counts.downloads++, memcpy(to, reach(regions, from, bytes, 1), bytes), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    IN_CONTEXT;
    return memcpy(reach(regions, to, bytes, 1), reach(regions, from, bytes, 1), bytes), CUDA_SUCCESS;
}

/* The translator replaces the file's PTX with a shared library. */
CUresult cuModuleLoadDataEx(CUmodule *module, const void *text, unsigned count, CUjit_option *options, void **values) {
    IN_CONTEXT;
    if (count != 2 || options[0] != CU_JIT_ERROR_LOG_BUFFER || options[1] != CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    char path[] = "/tmp/simulated-ptx-XXXXXX", *command[] = {TRANSLATOR, path, NULL};
    FILE *file = fdopen(mkstemp(path), "w");
    fputs(text, file), fclose(file);
    int child, status = 1;
    if (!posix_spawn(&child, command[0], NULL, NULL, command, environ)) waitpid(child, &status, 0);
    *module = status ? NULL : dlopen(path, RTLD_NOW);
    if (!*module && (file = fopen(path, "r")))
        ((char *)values[0])[fread(values[0], 1, (size_t)values[1] - 1, file)] = 0, fclose(file);
    unlink(path);
    return simulator_counts.modules++, *module ? CUDA_SUCCESS : CUDA_ERROR_INVALID_PTX;
}

CUresult cuModuleUnload(CUmodule module) {
    IN_CONTEXT;
    return dlclose(module), CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    IN_CONTEXT;
    const Kernel *kernel = dlsym(module, name);
    if (!kernel) return CUDA_ERROR_NOT_FOUND;
    *(*function = malloc(sizeof **function)) = (struct CUfunc_st){*kernel, SHARED_UNASKED};
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    *value = function->kernel.most_threads;
    return attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > SHARED_IF_ASKED)
        return CUDA_ERROR_INVALID_VALUE;
    return function->shared_bytes = value, CUDA_SUCCESS;
}

/* Each thread runs to the next barrier, in an order that keeps turning, so that a missing barrier shows. */
static void run_block(const Kernel *kernel, Thread *threads, unsigned count, char *local) {
    static unsigned turn;
    do {
        turn++;
        for (unsigned i = 0; i < count; i++) {
            const unsigned own = __builtin_parity(turn) ? i : count - 1 - i;
            regions[LOCAL] = (Region){local + own * kernel->local_bytes, kernel->local_bytes};
            kernel->run(&threads[own]);
        }
        for (unsigned i = 1; i < count; i++)
            if (threads[i].resumes_at != threads[0].resumes_at) fputs("Barrier divergence\n", stderr), abort();
    } while (threads[0].resumes_at != FINISHED);
}

CUresult cuLaunchKernel(CUfunction function, unsigned nx, unsigned ny, unsigned nz, unsigned count, unsigned height,
                        unsigned depth, unsigned shared, CUstream stream, void **parameters, void **extra) {
    IN_CONTEXT;
    const Kernel *kernel = &function->kernel;
    if (!nx || !ny || !nz || nx > INT32_MAX || ny > 65535 || nz > 65535 || !count || count > kernel->most_threads ||
        count > MOST_THREADS || height != 1 || depth != 1 || shared > function->shared_bytes || stream || extra)
        return CUDA_ERROR_INVALID_VALUE;
    Thread threads[count];
    char *registers = malloc(count * kernel->register_bytes), *local = malloc(count * kernel->local_bytes + 1);
    regions[SHARED] = (Region){malloc(shared + 1), shared};
    regions[CONSTANTS] = kernel->constants;
    for (uint64_t block = (uint64_t)nx * ny * nz; block--;) {
        memset(regions[SHARED].start, JUNK, shared);
        for (unsigned i = 0; i < count; i++)
            threads[i] = (Thread){regions, parameters, {block % nx, block / nx % ny, block / nx / ny}, {i},
                                  registers + i * kernel->register_bytes};
        run_block(kernel, threads, count, local);
    }
    free(registers), free(local), free(regions[SHARED].start);
    return simulator_counts.launches++, CUDA_SUCCESS;
}

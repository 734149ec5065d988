/* Kernels, compiled when first launched and then kept, and the limits that a launch must stay within. */
#pragma once
#include "device_memory.h"

typedef struct {
    const char *source, *name, *title, *roles;
    const uint64_t *blocks;
    uint64_t threads;
    const uint64_t *arguments; /* a halide_buffer_t *, the bytes of shared memory, or a scalar's bits */
} Launch;

static bool is_buffer(char role) { return role == READ || role == WRITTEN || role == OVERWRITTEN; }
static halide_buffer_t *buffer_of(const Launch *launch, int i) { return (void *)(uintptr_t)launch->arguments[i]; }
static uint64_t shared_room(uint64_t bytes) { return ((bytes ?: 1) + 15) & ~(uint64_t)15; }

static int driver_compile(const char *source, void **module);
static void driver_drop_module(void *module);
static int driver_find(void *module, const char *name, void **function, uint64_t *most_threads);
static void driver_drop_function(void *function);
static int driver_start(const Launch *launch, void *function);

/* A source starts with a comment that holds its digest. */
enum { DIGEST_BYTES = 67, MOST_MODULES = 128, INDEX_MARGIN = 1 << 17 };

typedef struct Kernel {
    struct Kernel *next;
    void *function;
    uint64_t most_threads;
    char name[];
} Kernel;

typedef struct Module {
    struct Module *next; /* the latest to be used comes first */
    void *compiled;
    Kernel *kernels;
    char digest[DIGEST_BYTES];
} Module;

static Module *modules;

static void trim_kernels(int kept_modules) {
    Module **link = &modules;
    while (*link && kept_modules--) link = &(*link)->next;
    if (*link) driver_wait();
    for (Module *module; (module = *link); free(module)) {
        for (Kernel *kernel; (kernel = module->kernels); free(kernel)) {
            module->kernels = kernel->next;
            driver_drop_function(kernel->function);
        }
        driver_drop_module(module->compiled);
        *link = module->next;
    }
}

/* Leaves it first among `modules`. */
static int find_module(const char *source) {
    Module **link = &modules, *module;
    while (*link && memcmp((*link)->digest, source, DIGEST_BYTES)) link = &(*link)->next;
    if ((module = *link)) {
        *link = module->next;
    } else {
        trim_kernels(MOST_MODULES - 1);
        if (!(module = malloc(sizeof *module))) return TROUBLE(out_of_memory, "the host has no memory left.");
        const int error = driver_compile(source, &module->compiled);
        if (error) return free(module), error;
        module->kernels = NULL;
        memcpy(module->digest, source, DIGEST_BYTES);
    }
    module->next = modules;
    return modules = module, 0;
}

static int find_kernel(const Launch *launch, const Kernel **found) {
    int error = find_module(launch->source);
    if (error) return error;
    for (*found = modules->kernels; *found; *found = (*found)->next)
        if (!strcmp((*found)->name, launch->name)) return 0;
    const size_t length = strlen(launch->name) + 1;
    Kernel *kernel = malloc(sizeof *kernel + length);
    if (!kernel) return TROUBLE(out_of_memory, "the host has no memory left.");
    if ((error = driver_find(modules->compiled, launch->name, &kernel->function, &kernel->most_threads)))
        return free(kernel), error;
    memcpy(kernel->name, launch->name, length);
    kernel->next = modules->kernels;
    return *found = modules->kernels = kernel, 0;
}

static int check_limits(const Launch *launch, const Kernel *kernel) {
    uint64_t shared = 0;
    for (int i = 0; launch->roles[i]; i++) shared += launch->roles[i] == SHARED ? shared_room(launch->arguments[i]) : 0;
    if (launch->threads > kernel->most_threads)
        return TROUBLE(device_run_failed, "a block of %s has %u threads, and %s allows it %u. Use smaller tiles.",
                       STRING(launch->title), launch->threads, STRING(device.name), kernel->most_threads);
    if (shared > device.shared_bytes)
        return TROUBLE(device_run_failed,
                       "a block of %s needs %u bytes of shared memory, and %s has %u. "
                       "Use smaller tiles, or compute a Func at the root.",
                       STRING(launch->title), shared, STRING(device.name), device.shared_bytes);
    return 0;
}

/* Kernels index with 32 bits, and add small constants afterwards. */
static int check_reach(const halide_buffer_t *buffer) {
    const uint64_t elements = span_of(buffer).bytes / element_bytes(buffer->type), most = INT32_MAX - INDEX_MARGIN;
    if (elements <= most) return 0;
    return TROUBLE(buffer_allocation_too_large, "a buffer spans %u elements, past the limit of %u.", elements, most);
}

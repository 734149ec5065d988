/* The runtime of one kind of GPU. Its plugin's C file defines DEVICE_KIND, includes this, defines the functions that
   device_driver.h, gpu_kernels.h and this file declare,
   and exports `launch`, `describe` and `interface` under names of its own.

   One queue keeps the device's work in order. */
#pragma once
#include "device_buffers.h"

#include "gpu_kernels.h"

int atoi(const char *);
size_t strspn(const char *, const char *);

static int driver_open(void);
static void driver_close(void);

static int chosen_device = -1;

WEAK void halide_set_gpu_device(int number) { STORE(chosen_device, number); }

WEAK int halide_get_gpu_device(void *user_context) {
    (void)user_context;
    const char *text = getenv("HL_GPU_DEVICE");
    return LOAD(chosen_device) < 0 && text && *text ? atoi(text) : LOAD(chosen_device);
}

static int prepare_device(void) {
    const char *text = getenv("HL_GPU_DEVICE") ?: "";
    const size_t digits = strspn(text, "0123456789");
    if ((!text[digits] && digits < 10) || !strcmp(text, "-1")) return driver_open();
    return TROUBLE(gpu_device_error, "HL_GPU_DEVICE is `%s`. Give a device's number, from 0.", STRING(text));
}

static int release_device(void) {
    driver_wait();
    trim_kernels(0);
    for (Allocation *each = allocations; each; each = each->next) each->holder = 0;
    trim_idle(0);
    driver_leave();
    driver_close();
    opened_by = 0, is_entered = false;
    return 0;
}

static int start_kernel(const Launch *launch, bool waits) {
    const char *roles = launch->roles;
    const Kernel *kernel;
    int error = find_kernel(launch, &kernel) ?: check_limits(launch, kernel);
    /* What is read comes first, in case one buffer is both an input and an output. */
    for (int i = 0; !error && is_buffer(roles[i]); i++)
        if (!(error = check_reach(buffer_of(launch, i))) && roles[i] != OVERWRITTEN)
            error = bring_to_device(buffer_of(launch, i));
    for (int i = 0; !error && is_buffer(roles[i]); i++) error = give_memory(buffer_of(launch, i));
    error = error ?: driver_start(launch, kernel->function);
    for (int i = 0; !error && is_buffer(roles[i]); i++)
        if (roles[i] != READ) mark_written(buffer_of(launch, i), true);
    return error ?: waits ? driver_wait() : 0;
}

/* `words` holds the three counts of blocks, the threads in each, and then an argument for each of `roles`. */
static int launch(void *user_context, const char *source, const char *name, const char *title, const char *roles,
                  const uint64_t *words, int waits) {
    const Launch asked = {source, name, title, roles, words, words[3], words + 4};
    for (int i = 0, error; is_buffer(roles[i]); i++)
        if ((error = adopt(user_context, buffer_of(&asked, i)))) return error;
    return ON_DEVICE(start_kernel(&asked, waits));
}

/* The device's name, or null after reporting why there is none. */
static const char *describe(void *user_context) { return ON_DEVICE(0) ? NULL : device.name; }

#define EXPORT_GPU(kind)                                                                                    \
    WEAK Interface halide_##kind##_device_interface(void) { return &interface; }                            \
    WEAK const char *farm_##kind##_describe(void *user_context) { return describe(user_context); }          \
    WEAK int farm_##kind##_launch(void *user_context, const char *source, const char *name, const char *title, \
                                  const char *roles, const uint64_t *words, int waits) {                    \
        return launch(user_context, source, name, title, roles, words, waits);                              \
    }

/* Halide's interface to a device's memory. On a GPU, a pipeline leaves what its kernels wrote on the device, marked
   device_dirty, and returns before they finish. Set host_dirty on a buffer that you have changed since a pipeline last
   read it. */
#ifndef FARM_DEVICE_H
#define FARM_DEVICE_H

#ifdef __cplusplus
extern "C" {
#endif

#ifndef HALIDE_HALIDERUNTIME_H

struct halide_device_interface_t {
    int (*device_malloc)(void *, halide_buffer_t *, const struct halide_device_interface_t *);
    int (*device_free)(void *, halide_buffer_t *);
    int (*device_sync)(void *, halide_buffer_t *);
    void (*device_release)(void *, const struct halide_device_interface_t *);
    int (*copy_to_host)(void *, halide_buffer_t *);
    int (*copy_to_device)(void *, halide_buffer_t *, const struct halide_device_interface_t *);
    int (*device_and_host_malloc)(void *, halide_buffer_t *, const struct halide_device_interface_t *);
    int (*device_and_host_free)(void *, halide_buffer_t *);
    int (*buffer_copy)(void *, halide_buffer_t *, const struct halide_device_interface_t *, halide_buffer_t *);
    int (*device_crop)(void *, const halide_buffer_t *, halide_buffer_t *);
    int (*device_slice)(void *, const halide_buffer_t *, int, int, halide_buffer_t *);
    int (*device_release_crop)(void *, halide_buffer_t *);
    int (*wrap_native)(void *, halide_buffer_t *, uint64_t, const struct halide_device_interface_t *);
    int (*detach_native)(void *, halide_buffer_t *);
    int (*compute_capability)(void *, int *, int *);
    const void *impl;
};

int halide_copy_to_host(void *user_context, halide_buffer_t *buffer); /* waits, and copies only if device_dirty */
int halide_device_sync(void *user_context, halide_buffer_t *buffer);
int halide_device_free(void *user_context, halide_buffer_t *buffer);
int halide_device_malloc(void *user_context, halide_buffer_t *buffer, const struct halide_device_interface_t *device);
int halide_copy_to_device(void *user_context, halide_buffer_t *buffer, const struct halide_device_interface_t *device);
void halide_device_release(void *user_context, const struct halide_device_interface_t *device);

/* Fills `to` on the device given, or with none on the host. */
int halide_buffer_copy(void *user_context, halide_buffer_t *from, const struct halide_device_interface_t *device,
                       halide_buffer_t *to);

/* `part` has its shape already, and comes to share the memory of `whole`. */
int halide_device_crop(void *user_context, const halide_buffer_t *whole, halide_buffer_t *part);
int halide_device_slice(void *user_context, const halide_buffer_t *whole, int dimension, int position,
                        halide_buffer_t *part);
int halide_device_release_crop(void *user_context, halide_buffer_t *part);

/* For memory that stays yours: a CUdeviceptr or a cl_mem. */
int halide_device_wrap_native(void *user_context, halide_buffer_t *buffer, uint64_t memory,
                              const struct halide_device_interface_t *device);
int halide_device_detach_native(void *user_context, halide_buffer_t *buffer);

void halide_set_gpu_device(int number);        /* before the first use; -1 for HL_GPU_DEVICE or else the first */
int halide_get_gpu_device(void *user_context);
int halide_reuse_device_allocations(void *user_context, bool reuse); /* on unless turned off */
bool halide_can_reuse_device_allocations(void *user_context);

#endif

/* A library has those of its own target. */
const struct halide_device_interface_t *halide_cuda_device_interface(void);
int halide_cuda_wrap_device_ptr(void *user_context, halide_buffer_t *buffer, uint64_t address);
int halide_cuda_detach_device_ptr(void *user_context, halide_buffer_t *buffer);
uintptr_t halide_cuda_get_device_ptr(void *user_context, halide_buffer_t *buffer);
int halide_cuda_release_unused_device_allocations(void *user_context);

const struct halide_device_interface_t *halide_opencl_device_interface(void);
uintptr_t halide_opencl_get_cl_mem(void *user_context, halide_buffer_t *buffer);
uint64_t halide_opencl_get_crop_offset(void *user_context, halide_buffer_t *buffer);

#ifdef __cplusplus
}
#endif

#endif

/* The calls that are the same for every kind of device. A program that has several takes one copy of each. */
#pragma once

typedef struct {
    halide_buffer_t buffer;
    halide_dimension_t bytes;
} Description;

/* For memory of the pipeline's own. `host` is null if only kernels use it. */
WEAK void farm_describe_memory(Description *description, uint8_t *host, int32_t bytes) {
    description->buffer = (halide_buffer_t){0, NULL, host, 0, {halide_type_uint, 8, 1}, 1, &description->bytes, NULL};
    description->bytes = (halide_dimension_t){0, bytes, 1, 0};
}

WEAK int farm_bring_to_host(void *user_context, halide_buffer_t *buffer, const char *name, int is_written) {
    if (!buffer->host)
        return FAIL(host_is_null, "The host pointer of %s is null, but the pipeline will access it on the host.",
                    STRING(name));
    const int error = halide_copy_to_host(user_context, buffer);
    if (!error && is_written && !(buffer->flags & HOST_DIRTY)) buffer->flags |= HOST_DIRTY;
    return error;
}

static bool frees_at_once;

WEAK int halide_reuse_device_allocations(void *user_context, bool reuse) {
    STORE(frees_at_once, !reuse);
    return reuse || LOAD(opened_by) != getpid() ? 0 : ON_DEVICE(trim_idle(0));
}

WEAK bool halide_can_reuse_device_allocations(void *user_context) { return (void)user_context, !LOAD(frees_at_once); }

WEAK int halide_buffer_copy(void *user_context, halide_buffer_t *from, Interface device, halide_buffer_t *to) {
    return (device ?: from->device_interface ?: &interface)->buffer_copy(user_context, from, device, to);
}

WEAK int halide_device_crop(void *user_context, const halide_buffer_t *whole, halide_buffer_t *part) {
    return whole->device_interface ? whole->device_interface->device_crop(user_context, whole, part) : 0;
}

WEAK int halide_device_slice(void *user_context, const halide_buffer_t *whole, int dimension, int position,
                             halide_buffer_t *part) {
    const Interface own = whole->device_interface;
    return own ? own->device_slice(user_context, whole, dimension, position, part) : 0;
}

WEAK int halide_device_release_crop(void *user_context, halide_buffer_t *part) {
    return part->device_interface ? part->device_interface->device_release_crop(user_context, part) : 0;
}

WEAK int halide_device_wrap_native(void *user_context, halide_buffer_t *buffer, uint64_t memory, Interface device) {
    return device->wrap_native(user_context, buffer, memory, device);
}

WEAK int halide_device_detach_native(void *user_context, halide_buffer_t *buffer) {
    return buffer->device_interface ? buffer->device_interface->detach_native(user_context, buffer) : 0;
}

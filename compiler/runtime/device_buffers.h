/* Halide's protocol for buffers on a device, which GPUs and DSPs share. The includer defines DEVICE_KIND, and then the
   functions that device_driver.h declares. One lock covers each call. */
#pragma once
#include "device_driver.h"

#include "device_memory.h"

/* Does the work with the device open, and reports any trouble once the lock is free again. */
#define ON_DEVICE(work) (enter(), finish(user_context, open_device() ?: (work)))

static const struct halide_device_interface_t interface;
static uint64_t mutex[8]; /* larger than any pthread_mutex_t, all of which start as zeros */
static int opened_by;     /* the process */
static bool is_entered;

static void enter(void) { pthread_mutex_lock(mutex); }

static int open_device(void) {
    if (opened_by && opened_by != getpid())
        return TROUBLE(gpu_device_error, "the device was opened before this process was forked. Start a new process.");
    const int error = opened_by ? 0 : prepare_device();
    if (error) return error;
    opened_by = getpid();
    is_entered = true;
    return driver_enter();
}

static int finish(void *user_context, int code) {
    const Trouble own = trouble;
    if (is_entered) driver_leave();
    is_entered = false;
    pthread_mutex_unlock(mutex);
    return code ? farm_fail(user_context, code, own.format, own.values) : 0;
}

static bool is_foreign(const halide_buffer_t *buffer) {
    return buffer->device && buffer->device_interface != &interface;
}

/* Moves a buffer off any other device, by way of the host. */
static int adopt(void *user_context, halide_buffer_t *buffer) {
    if (!is_foreign(buffer)) return 0;
    if (!buffer->host || !buffer->device_interface)
        return FAIL(incompatible_device_interface, "A buffer is on another device than %s, and has no host memory.",
                    STRING(DEVICE_KIND));
    if ((uintptr_t)buffer->host == buffer->device)
        return FAIL(incompatible_device_interface, "A buffer's only memory is that of another device than %s.",
                    STRING(DEVICE_KIND));
    return halide_copy_to_host(user_context, buffer) ?: halide_device_free(user_context, buffer);
}

static int attach(halide_buffer_t *buffer, Place place) {
    if (!(buffer->device = driver_handle(place))) return TROUBLE(out_of_memory, "the host has no memory left.");
    buffer->device_interface = &interface;
    return 0;
}

static int detach(void *user_context, halide_buffer_t *buffer) {
    (void)user_context;
    if (buffer->device) driver_drop_handle(buffer->device);
    buffer->device = 0, buffer->device_interface = NULL, buffer->flags &= ~(uint64_t)DEVICE_DIRTY;
    return 0;
}

/* Such a buffer is never dirty, and never copied. */
static bool has_one_copy(const halide_buffer_t *buffer) {
    return HOST_REACHES_MEMORY && buffer->device && (uintptr_t)buffer->host == buffer->device;
}

static void mark_written(halide_buffer_t *buffer, bool on_device) {
    buffer->flags &= ~(uint64_t)(HOST_DIRTY | DEVICE_DIRTY);
    if (!has_one_copy(buffer)) buffer->flags |= on_device ? DEVICE_DIRTY : HOST_DIRTY;
}

static int give_memory(halide_buffer_t *buffer) {
    if (buffer->device) return 0;
    const Span span = span_of(buffer);
    const uint64_t lead = HOST_REACHES_MEMORY ? -span.below % SHARED_ALIGNMENT : 0;
    Allocation *made;
    const int error = allocate(lead + span.bytes, &made) ?: attach(buffer, (Place){made->memory, lead + span.below});
    if (!error) made->holder = buffer->device;
    return error;
}

/* New memory gets the host's values whatever the flags say, since programs often forget to set them. */
static int bring_to_device(halide_buffer_t *buffer) {
    if (has_one_copy(buffer)) return mark_written(buffer, true), 0;
    if ((buffer->flags & HOST_DIRTY) && (buffer->flags & DEVICE_DIRTY))
        return TROUBLE(host_and_device_dirty, "a buffer is dirty on both the host and the device. "
                                              "Call copy_to_host before changing it on the host.");
    const bool is_stale = buffer->host && (!buffer->device || buffer->flags & HOST_DIRTY);
    const int error = give_memory(buffer) ?: is_stale ? copy_between(buffer, false, buffer, true) : 0;
    if (!error) buffer->flags &= ~(uint64_t)HOST_DIRTY;
    else if (is_stale) buffer->flags |= HOST_DIRTY; /* the next call must not take the new memory for a copy */
    return error;
}

static int bring_back(halide_buffer_t *buffer) {
    if (!(buffer->flags & DEVICE_DIRTY)) return 0;
    if (has_one_copy(buffer)) return mark_written(buffer, false), 0;
    if (buffer->flags & HOST_DIRTY)
        return TROUBLE(host_and_device_dirty, "a buffer is dirty on both the host and the device.");
    if (!buffer->host) return TROUBLE(host_is_null, "a buffer cannot be copied to the host, where it has no memory.");
    const int error = copy_between(buffer, true, buffer, false);
    if (!error) buffer->flags &= ~(uint64_t)DEVICE_DIRTY;
    return error;
}

static int device_malloc(void *user_context, halide_buffer_t *buffer, Interface own) {
    (void)own;
    const int error = adopt(user_context, buffer) ?: ON_DEVICE(give_memory(buffer));
    if (HOST_REACHES_MEMORY && !error && !buffer->host) buffer->host = (uint8_t *)(uintptr_t)buffer->device;
    return error;
}

/* The host's memory goes with the device's, unless the buffer only wraps it. */
static int forget_host(halide_buffer_t *buffer) {
    for (const Allocation *each = allocations; each; each = each->next)
        if (each->holder == buffer->device) buffer->host = NULL;
    return 0;
}

static int device_free(void *user_context, halide_buffer_t *buffer) {
    const uint64_t handle = buffer->device;
    if (has_one_copy(buffer) && LOAD(opened_by) == getpid()) ON_DEVICE(forget_host(buffer));
    /* After a fork or a release the memory is no longer ours to free. */
    const int error = handle && LOAD(opened_by) == getpid() ? ON_DEVICE(retire(handle)) : 0;
    return detach(user_context, buffer) ?: error;
}

static int device_sync(void *user_context, halide_buffer_t *buffer) {
    (void)buffer;
    return ON_DEVICE(driver_wait());
}

static void device_release(void *user_context, Interface own) {
    (void)own;
    if (LOAD(opened_by) == getpid()) ON_DEVICE(release_device());
}

static int copy_to_host(void *user_context, halide_buffer_t *buffer) {
    return buffer->flags & DEVICE_DIRTY ? ON_DEVICE(bring_back(buffer)) : 0;
}

static int copy_to_device(void *user_context, halide_buffer_t *buffer, Interface own) {
    (void)own;
    return adopt(user_context, buffer) ?: ON_DEVICE(bring_to_device(buffer));
}

static int device_and_host_malloc(void *user_context, halide_buffer_t *buffer, Interface own) {
    if (HOST_REACHES_MEMORY && !buffer->device) return buffer->host = NULL, device_malloc(user_context, buffer, own);
    const Span span = span_of(buffer);
    uint8_t *start = halide_malloc(user_context, span.bytes + 1);
    if (!start) return FAIL(out_of_memory, "Out of memory (halide_malloc returned nullptr)", 0);
    const int error = device_malloc(user_context, buffer, own);
    if (error) halide_free(user_context, start);
    else buffer->host = start + span.below;
    return error;
}

static int device_and_host_free(void *user_context, halide_buffer_t *buffer) {
    if (buffer->host && !has_one_copy(buffer)) halide_free(user_context, buffer->host - span_of(buffer).below);
    buffer->host = NULL, buffer->flags &= ~(uint64_t)HOST_DIRTY;
    return device_free(user_context, buffer);
}

/* `from` has the region of `to`. */
static int copy_buffer(const halide_buffer_t *from, bool to_device, halide_buffer_t *to) {
    const bool is_current = from->device && !(from->flags & HOST_DIRTY);
    const bool from_device = is_current && (to_device || !from->host || from->flags & DEVICE_DIRTY);
    if (!(from_device || from->host) || !(to_device || to->host))
        return TROUBLE(host_is_null, "halide_buffer_copy was given a buffer with no memory.");
    const int error = (to_device ? give_memory(to) : 0) ?: copy_between(from, from_device, to, to_device);
    if (!error) mark_written(to, to_device);
    return error;
}

static int buffer_copy(void *user_context, halide_buffer_t *from, Interface device, halide_buffer_t *to) {
    int64_t skipped;
    if (from->dimensions != to->dimensions || element_bytes(from->type) != element_bytes(to->type) ||
        !locate(from, to, -1, 0, &skipped))
        return FAIL(device_buffer_copy_failed, "halide_buffer_copy needs a source that covers the destination.", 0);
    int error = adopt(user_context, from) ?: device ? adopt(user_context, to) : 0;
    if (error) return error;
    halide_dimension_t shape[to->dimensions + 1];
    for (int d = 0; d < to->dimensions; d++) shape[d] = to->dim[d], shape[d].stride = from->dim[d].stride;
    uint8_t *const start = from->host ? from->host + skipped : NULL;
    halide_buffer_t part = {0, NULL, start, from->flags, to->type, to->dimensions, shape, NULL};
    error = ON_DEVICE((from->device ? attach(&part, moved(driver_place(from->device), skipped)) : 0)
                          ?: copy_buffer(&part, device != NULL, to));
    return detach(user_context, &part) ?: error;
}

static int device_slice(void *user_context, const halide_buffer_t *whole, int dimension, int position,
                        halide_buffer_t *part) {
    int64_t skipped;
    if (!whole->device) return 0;
    if (part->device || part->dimensions != whole->dimensions - (dimension >= 0) ||
        !locate(whole, part, dimension, position, &skipped))
        return FAIL(device_crop_failed, "A crop must lie inside its buffer, and have no device memory yet.", 0);
    part->flags = whole->flags;
    return ON_DEVICE(attach(part, moved(driver_place(whole->device), skipped)));
}

static int device_crop(void *user_context, const halide_buffer_t *whole, halide_buffer_t *part) {
    return device_slice(user_context, whole, -1, 0, part);
}

static int wrap_native(void *user_context, halide_buffer_t *buffer, uint64_t memory, Interface own) {
    (void)own;
    if (buffer->device || !memory)
        return FAIL(device_wrap_native_failed, "Only a buffer with no device memory can wrap some, and not null.", 0);
    return ON_DEVICE(attach(buffer, (Place){memory, 0}));
}

static int compute_capability(void *user_context, int *major, int *minor) {
    return ON_DEVICE((*major = device.major, *minor = device.minor, 0));
}

static const struct halide_device_interface_t interface = {
    device_malloc, device_free, device_sync, device_release, copy_to_host, copy_to_device, device_and_host_malloc,
    device_and_host_free, buffer_copy, device_crop, device_slice, detach, wrap_native, detach, compute_capability,
    NULL};

#include "device_calls.h"

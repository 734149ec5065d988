/* The device calls that programs make on any buffer. Each passes to the buffer's interface, and has nothing to do for a
   buffer in host memory. */
#include "system.h"

#include "device.h"

typedef const struct halide_device_interface_t *Interface;

static int null_buffer(void *user_context, const char *routine) {
    return FAIL(buffer_is_null, "Buffer pointer passed to %s is null.", STRING(routine));
}

static int no_interface(void *user_context, const char *routine) {
    return FAIL(no_device_interface, "%s needs a device interface, and was given none.", STRING(routine));
}

#define ON_OWN_DEVICE(action)                                                                          \
    WEAK int halide_##action(void *user_context, halide_buffer_t *buffer) {                            \
        if (!buffer) return null_buffer(user_context, __func__);                                       \
        if (buffer->device_interface) return buffer->device_interface->action(user_context, buffer);   \
        return buffer->device ? no_interface(user_context, __func__) : 0;                              \
    }
ON_OWN_DEVICE(device_free)
ON_OWN_DEVICE(device_sync)
ON_OWN_DEVICE(copy_to_host)

#define ON_GIVEN_DEVICE(action)                                                                        \
    WEAK int halide_##action(void *user_context, halide_buffer_t *buffer, Interface device) {          \
        if (!buffer) return null_buffer(user_context, __func__);                                       \
        if (!device) device = buffer->device_interface;                                                \
        return device ? device->action(user_context, buffer, device) : no_interface(user_context, __func__); \
    }
ON_GIVEN_DEVICE(device_malloc)
ON_GIVEN_DEVICE(copy_to_device)

WEAK void halide_device_release(void *user_context, Interface device) {
    if (device) device->device_release(user_context, device);
}

/* The checks of buffer arguments. Done here from a table, they cost each pipeline no code to compile. */
#include "system.h"

typedef struct {
    const char *name;
    uint8_t code, bits, is_output, may_be_on_device;
    int32_t dimensions;
    int32_t host_alignment;
} farm_buffer_spec;

#define ROLE_AND_NAME(spec) STRING((spec)->is_output ? "Output" : "Input"), STRING((spec)->name)

static bool is_query(const halide_buffer_t *buffer) { return !buffer->host && !buffer->device; }
static uint32_t type_bits(uint32_t code, uint32_t bits, uint32_t lanes) { return code | bits << 8 | lanes << 16; }

/* Returns 1 for a bounds query, else 0 or the error. */
WEAK int farm_check_arguments(void *user_context, const farm_buffer_spec *specs, halide_buffer_t *const *buffers,
                              int count) {
    bool query = false;
    for (int i = 0; i < count; i++) {
        if (!buffers[i]) return FAIL(buffer_argument_is_null, "Buffer argument %s is nullptr", STRING(specs[i].name));
        query |= is_query(buffers[i]);
    }
    for (int i = 0; i < count; i++) {
        const farm_buffer_spec *spec = &specs[i];
        const halide_buffer_t *buffer = buffers[i];
        const uint32_t wanted = type_bits(spec->code, spec->bits, 1);
        const uint32_t given = type_bits(buffer->type.code, buffer->type.bits, buffer->type.lanes);
        if (!query && given != wanted)
            return FAIL(bad_type, "%s buffer %s has type %t but type of the buffer passed in is %t",
                        ROLE_AND_NAME(spec), wanted, given);
        if (buffer->dimensions != spec->dimensions)
            return FAIL(bad_dimensions,
                        "%s buffer %s requires a buffer of exactly %i dimensions, "
                        "but the buffer passed in has %i dimensions",
                        ROLE_AND_NAME(spec), spec->dimensions, buffer->dimensions);
    }
    return query;
}

/* `shapes` holds the min, extent and stride of each dimension of each buffer. */
WEAK void farm_answer_query(const farm_buffer_spec *specs, halide_buffer_t *const *buffers, int count,
                            const int32_t *shapes) {
    for (int i = 0; i < count; shapes += 3 * specs[i++].dimensions) {
        halide_buffer_t *buffer = buffers[i];
        if (!is_query(buffer)) continue;
        buffer->type = (struct halide_type_t){specs[i].code, specs[i].bits, 1};
        buffer->flags = 0;
        for (int d = 0; d < specs[i].dimensions; d++)
            buffer->dim[d] = (halide_dimension_t){shapes[3 * d], shapes[3 * d + 1], shapes[3 * d + 2], 0};
    }
}

static int check_covers(void *user_context, const farm_buffer_spec *spec, const halide_buffer_t *buffer,
                        const int32_t *needed) {
    bool untouched = false;
    for (int d = 0; d < spec->dimensions; d++) {
        untouched |= needed[2 * d + 1] < needed[2 * d];
        if (buffer->dim[d].extent < 0)
            return FAIL(buffer_extents_negative, "The extents for buffer %s dimension %i is negative (%i)",
                        STRING(spec->name), d, buffer->dim[d].extent);
    }
    for (int d = 0; d < spec->dimensions && !untouched; d++) {
        const int64_t first = buffer->dim[d].min, last = first + buffer->dim[d].extent - 1;
        if (needed[2 * d] < first)
            return FAIL(access_out_of_bounds,
                        "%s buffer %s is accessed at %i, which is before the min (%i) in dimension %i",
                        ROLE_AND_NAME(spec), needed[2 * d], first, d);
        if (needed[2 * d + 1] > last)
            return FAIL(access_out_of_bounds,
                        "%s buffer %s is accessed at %i, which is beyond the max (%i) in dimension %i",
                        ROLE_AND_NAME(spec), needed[2 * d + 1], last, d);
    }
    return 0;
}

/* Generated code indexes with integers that must hold the offset of every element. */
static int check_size(void *user_context, const farm_buffer_spec *spec, const halide_buffer_t *buffer,
                      uint64_t limit) {
    uint64_t elements = 1, reach = 0;
    for (int d = 0; d < spec->dimensions; d++) {
        const uint32_t extent = buffer->dim[d].extent;
        const int64_t stride = buffer->dim[d].stride;
        const uint64_t step = stride < 0 ? -stride : stride, span = step * extent;
        reach += extent ? span - step : 0;
        if (span > limit || reach > limit)
            return FAIL(buffer_allocation_too_large,
                        "Total allocation for buffer %s is %u, which exceeds the maximum size of %u",
                        STRING(spec->name), span > reach ? span : reach + 1, limit);
        if (__builtin_mul_overflow(elements, extent, &elements)) elements = UINT64_MAX;
        if (elements > limit)
            return FAIL(buffer_extents_too_large,
                        "Product of extents for buffer %s is %u, which exceeds the maximum size of %u",
                        STRING(spec->name), elements, limit);
    }
    return 0;
}

static int check_host(void *user_context, const farm_buffer_spec *spec, const halide_buffer_t *buffer) {
    if (buffer->flags & halide_buffer_flag_device_dirty && !spec->may_be_on_device)
        return FAIL(device_dirty_with_no_device_support,
                    "The buffer %s buffer %s is dirty on device, "
                    "but this pipeline was compiled with no support for device to host copies.",
                    ROLE_AND_NAME(spec));
    if (!buffer->host && !spec->may_be_on_device)
        return FAIL(host_is_null,
                    "The host pointer of %s buffer %s is null, but the pipeline will access it on the host.",
                    ROLE_AND_NAME(spec));
    if (spec->host_alignment > 1 && (uintptr_t)buffer->host & (spec->host_alignment - 1))
        return FAIL(unaligned_host_ptr, "The host pointer of %s is not aligned to a %i bytes boundary.",
                    STRING(spec->name), spec->host_alignment);
    return 0;
}

/* `needed` holds the min and max of each dimension of each buffer. A buffer with an empty range is not touched. */
WEAK int farm_check_regions(void *user_context, const farm_buffer_spec *specs, halide_buffer_t *const *buffers,
                            int count, const int32_t *needed, int large_buffers) {
    int error = 0;
    for (int i = 0; i < count && !error; needed += 2 * specs[i++].dimensions)
        error = check_covers(user_context, &specs[i], buffers[i], needed);
    for (int i = 0; i < count && !error; i++) {
        error = check_size(user_context, &specs[i], buffers[i], large_buffers ? INT64_MAX : INT32_MAX);
        if (!error) error = check_host(user_context, &specs[i], buffers[i]);
    }
    return error;
}

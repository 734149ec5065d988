/* A device's memory: keeping freed blocks for reuse, and copying buffers of any shape to and from it. */
#pragma once
#include "device_driver.h"

/* Memory that the host reaches is taken from the host's. */
enum { MOST_IDLE_BLOCKS = 256, MOST_IDLE_BYTES = HOST_REACHES_MEMORY ? 128 << 20 : 1 << 30, SHARED_ALIGNMENT = 128 };

typedef struct Allocation {
    struct Allocation *next; /* the latest to be used comes first */
    uint64_t memory, bytes; /* as asked for */
    uint64_t holder; /* the `device` field of the buffer that has it, or 0 while it is idle */
} Allocation;

static Allocation *allocations;

/* The bytes from a buffer's lowest element to its highest. */
typedef struct {
    uint64_t bytes, below; /* how many of them lie before the element at the mins */
    bool is_dense;         /* every one belongs to an element */
} Span;

static uint64_t step_of(halide_dimension_t dim) { return dim.stride < 0 ? -(int64_t)dim.stride : dim.stride; }

static Span span_of(const halide_buffer_t *buffer) {
    uint64_t reach = 1, below = 0, filled = 1;
    for (int d = 0; d < buffer->dimensions; d++) {
        const halide_dimension_t dim = buffer->dim[d];
        if (dim.extent <= 0) return (Span){0, 0, true};
        reach += step_of(dim) * (dim.extent - 1);
        below += dim.stride < 0 ? step_of(dim) * (dim.extent - 1) : 0;
    }
    for (int turn = 0; turn < buffer->dimensions; turn++)
        for (int d = 0; d < buffer->dimensions; d++)
            if (step_of(buffer->dim[d]) == filled) filled *= buffer->dim[d].extent;
    const uint64_t size = element_bytes(buffer->type);
    return (Span){reach * size, below * size, filled == reach};
}

static Place moved(Place place, int64_t bytes) { return (Place){place.memory, place.offset + bytes}; }

/* Whether `part` lies in `whole`, and how many bytes on. It lacks the dimension `sliced`, unless that is negative. */
static bool locate(const halide_buffer_t *whole, const halide_buffer_t *part, int sliced, int position,
                   int64_t *bytes) {
    *bytes = 0;
    for (int d = 0, own = 0; d < whole->dimensions; d++) {
        if (d != sliced && own == part->dimensions) return false;
        const halide_dimension_t inner = d == sliced ? (halide_dimension_t){position, 1, 0, 0} : part->dim[own++];
        const int64_t skipped = (int64_t)inner.min - whole->dim[d].min;
        if (skipped < 0 || skipped + inner.extent > whole->dim[d].extent) return false;
        *bytes += skipped * whole->dim[d].stride * (int64_t)element_bytes(whole->type);
    }
    return true;
}

static int trim_idle(uint64_t kept_bytes) {
    int kept_blocks = MOST_IDLE_BLOCKS;
    for (Allocation **link = &allocations, *each; (each = *link);) {
        if (each->holder || (each->bytes < kept_bytes && kept_blocks-- > 0)) {
            kept_bytes -= each->holder ? 0 : each->bytes;
            link = &each->next;
        } else {
            *link = each->next;
            driver_free(each->memory);
            free(each);
        }
    }
    return 0;
}

static Allocation *to_front(Allocation **link) {
    Allocation *found = *link;
    *link = found->next;
    found->next = allocations;
    return allocations = found;
}

/* An atomic update of a narrow element touches the whole word that holds it. */
static uint64_t in_words(uint64_t bytes) { return ((bytes ?: 1) + 3) & ~(uint64_t)3; }

/* An idle block may still be in use by queued kernels, but whatever uses it next is queued after them. */
static int allocate(uint64_t bytes, Allocation **result) {
    for (Allocation **link = &allocations; *link; link = &(*link)->next)
        if (!(*link)->holder && (*link)->bytes == bytes) return *result = to_front(link), 0;
    uint64_t memory;
    if (driver_allocate(in_words(bytes), &memory)) {
        /* A freed block is not given back until the queued work that uses it has finished. */
        const int error = trim_idle(0) ?: driver_wait() ?: driver_allocate(in_words(bytes), &memory);
        if (error) return error;
    }
    if (!(*result = malloc(sizeof **result)))
        return driver_free(memory), TROUBLE(out_of_memory, "the host has no memory left.");
    **result = (Allocation){allocations, memory, bytes, 0};
    return allocations = *result, 0;
}

/* Memory that a buffer only wraps is not in the list, and stays its owner's. */
static int retire(uint64_t handle) {
    for (Allocation **link = &allocations; *link; link = &(*link)->next)
        if ((*link)->holder == handle) {
            to_front(link)->holder = 0;
            break;
        }
    return trim_idle(halide_can_reuse_device_allocations(NULL) ? MOST_IDLE_BYTES : 0);
}

static bool owns_its_gaps(const halide_buffer_t *buffer, Span span) {
    for (const Allocation *each = allocations; each; each = each->next)
        if (each->holder == buffer->device) return each->bytes == span.bytes;
    return false;
}

/* Between two layouts of one region, through the first `dimensions`. Each address is of the element at the mins. */
static void copy_elements(uint8_t *to, const halide_buffer_t *target, const uint8_t *from,
                          const halide_buffer_t *source, int dimensions) {
    const int64_t size = element_bytes(target->type), d = dimensions - 1;
    if (d < 0)
        memcpy(to, from, size);
    else if (d == 0 && target->dim[0].stride == 1 && source->dim[0].stride == 1)
        memcpy(to, from, size * target->dim[0].extent);
    else
        for (int64_t i = 0; i < target->dim[d].extent; i++)
            copy_elements(to + i * target->dim[d].stride * size, target, from + i * source->dim[d].stride * size,
                          source, d);
}

static Place start_of(const halide_buffer_t *buffer, Span span) {
    return moved(driver_place(buffer->device), -span.below);
}

static int fetch_span(const halide_buffer_t *buffer, Span span, uint8_t **copy) {
    if (!(*copy = malloc(span.bytes))) return TROUBLE(out_of_memory, "the host has no memory left.");
    return driver_read(*copy, start_of(buffer, span), span.bytes);
}

static uint64_t bytes_copied[2]; /* from memory that the host reaches, and to it */

static void copy_in_reach(const halide_buffer_t *from, bool from_device, const halide_buffer_t *to, bool to_device) {
    const uint8_t *source = from_device ? (uint8_t *)(uintptr_t)from->device : from->host;
    uint8_t *target = to_device ? (uint8_t *)(uintptr_t)to->device : to->host;
    if (source == target) return;
    uint64_t bytes = element_bytes(to->type);
    bool is_alike = true;
    for (int d = 0; d < to->dimensions; d++)
        bytes *= to->dim[d].extent, is_alike &= from->dim[d].stride == to->dim[d].stride;
    const Span span = span_of(to);
    if (is_alike && span.is_dense) memcpy(target - span.below, source - span.below, span.bytes);
    else copy_elements(target, to, source, from, to->dimensions);
    if (from_device != to_device) bytes_copied[to_device] += bytes;
}

/* On both sides, what lies between a buffer's elements may be another's, and is left as it is. */
static int copy_between(const halide_buffer_t *from, bool from_device, const halide_buffer_t *to, bool to_device) {
    const Span source = span_of(from), target = span_of(to);
    if (!target.bytes) return 0;
    if (HOST_REACHES_MEMORY) return copy_in_reach(from, from_device, to, to_device), 0;
    bool is_alike = true;
    for (int d = 0; d < to->dimensions; d++) is_alike &= from->dim[d].stride == to->dim[d].stride;
    if (is_alike && (from_device || to_device) && (target.is_dense || (to_device && owns_its_gaps(to, target)))) {
        if (!to_device) return driver_read(to->host - target.below, start_of(from, source), target.bytes);
        if (!from_device) return driver_write(start_of(to, target), from->host - source.below, target.bytes);
        return driver_copy(start_of(to, target), start_of(from, source), target.bytes);
    }
    uint8_t *read = NULL, *written = NULL;
    int error = (from_device ? fetch_span(from, source, &read) : 0) ?: to_device ? fetch_span(to, target, &written) : 0;
    if (!error) {
        copy_elements(to_device ? written + target.below : to->host, to, from_device ? read + source.below : from->host,
                      from, to->dimensions);
        error = to_device ? driver_write(start_of(to, target), written, target.bytes) : 0;
    }
    free(read), free(written);
    return error;
}

/* The host's end of FastRPC: memory that the DSP shares, the calls that generated code makes, and Halide's for apps. */
#define DEVICE_KIND "Hexagon"
#define HOST_REACHES_MEMORY 1
#include "device_buffers.h"

#include "session.h"

enum { FALL_BACK = INT32_MIN }; /* as in codegen/launches.py */

/* Buffers need no DSP, so a program that falls back to the processor need not ask whether there is one. */
static int prepare_device(void) { return find_fastrpc(), 0; }
static int release_device(void) { return close_modules(), trim_idle(0); }
static int driver_enter(void) { return 0; }
static void driver_leave(void) {}
static int driver_wait(void) { return 0; }

/* Shared memory starts a page. Where none can be had the heap's serves, which FastRPC copies, and that never starts at
   a multiple of this. */
enum { SHARED_PLACES = 2 * SHARED_ALIGNMENT };

static void *allocate_shared(size_t bytes) { return rpc.allocate ? rpc.allocate(SYSTEM_HEAP, CACHED, bytes) : NULL; }

/* A vector may be read from the last byte. */
static int driver_allocate(size_t bytes, uint64_t *memory) {
    if (bytes > INT32_MAX - 3 * SHARED_PLACES) return TROUBLE(out_of_memory, "a buffer of 2 GB cannot be shared.");
    bytes += SHARED_ALIGNMENT;
    void *block = allocate_shared(bytes) ?: (trim_idle(0), allocate_shared(bytes));
    if ((*memory = (uintptr_t)block)) return 0;
    if (!(block = malloc(bytes + 2 * SHARED_PLACES)))
        return TROUBLE(device_malloc_failed, "%u bytes of memory cannot be had.", bytes);
    *memory = ((uintptr_t)block | (SHARED_PLACES - 1)) + 1 + SHARED_ALIGNMENT;
    return ((void **)(uintptr_t)*memory)[-1] = block, 0;
}

static void driver_free(uint64_t memory) {
    if (memory % SHARED_PLACES) free(((void **)(uintptr_t)memory)[-1]);
    else rpc.free((void *)(uintptr_t)memory);
}

static uint64_t driver_handle(Place place) { return place.memory + place.offset; }
static Place driver_place(uint64_t handle) { return (Place){handle, 0}; }
static void driver_drop_handle(uint64_t handle) { (void)handle; }

/* For a Func that both sides use. farm_describe_memory has given its size. */
WEAK int farm_dsp_share(void *user_context, Description *description, int32_t padding) {
    if (description->bytes.extent > INT32_MAX - padding)
        return FAIL(buffer_allocation_too_large, "A Func of 2 GB cannot be shared with the DSP.", 0);
    description->bytes.extent += padding;
    return device_malloc(user_context, &description->buffer, &interface);
}

static bool may_overlap(const halide_buffer_t *a, const halide_buffer_t *b) {
    const Span p = span_of(a), q = span_of(b);
    const uint64_t starts[][2] = {{(uintptr_t)a->host, (uintptr_t)b->host}, {a->device, b->device}};
    for (int i = 0; i < 2; i++) {
        const uint64_t first = starts[i][0] - p.below, second = starts[i][1] - q.below;
        if (starts[i][0] && starts[i][1] && first < second + q.bytes && second < first + p.bytes) return true;
    }
    return false;
}

/* Replaces each of `buffers` that has no memory on the DSP by its element of `loans`, which the caller frees. The last
   are the outputs. `is_apart` is whether writing those leaves every input as it was. */
WEAK int farm_dsp_borrow(void *user_context, halide_buffer_t **buffers, int count, int outputs, halide_buffer_t *loans,
                         int *is_apart) {
    *is_apart = true;
    for (int i = 0; i < count - outputs; i++)
        for (int o = count - outputs; o < count; o++) *is_apart &= !may_overlap(buffers[i], buffers[o]);
    for (int i = 0; i < count; i++) {
        halide_buffer_t *given = buffers[i];
        if (given->device && !is_foreign(given)) continue;
        if (!given->host) return FAIL(host_is_null, "A buffer has memory neither on the host nor on the DSP.", 0);
        const int error = halide_copy_to_host(user_context, given);
        if (error) return error;
        *(buffers[i] = &loans[i]) = *given;
        loans[i].device = loans[i].flags = 0, loans[i].device_interface = NULL;
    }
    return 0;
}

WEAK int farm_dsp_repay(void *user_context, halide_buffer_t *output, halide_buffer_t *loan) {
    if (!loan->host) return 0;
    if (output->device) output->flags |= HOST_DIRTY;
    return halide_copy_to_host(user_context, loan);
}

/* Readies a buffer for a version of the pipeline that knows of no device. */
WEAK int farm_dsp_vacate(void *user_context, halide_buffer_t *buffer, int is_output) {
    if (!buffer || !buffer->device || !buffer->host) return 0;
    if (is_output && buffer->flags & HOST_DIRTY && !is_foreign(buffer)) buffer->flags &= ~(uint64_t)DEVICE_DIRTY;
    const int error = halide_copy_to_host(user_context, buffer);
    if (!error && is_output) mark_written(buffer, false);
    return error;
}

WEAK int farm_dsp_is_ready(const Skeleton *skeleton) {
    enter();
    const int error = open_device() ?: find_module(skeleton, true, &(Module *){0});
    return finish(NULL, 0), !error;
}

typedef struct {
    const Skeleton *skeleton;
    int routine;
    const char *roles;
    halide_buffer_t *const *buffers;
    const int32_t *alignments;
    RemoteArgument scalars;
} Call;

static int run(const Call *call, Reply *reply) {
    const int count = strlen(call->roles);
    Module *module;
    int error = find_module(call->skeleton, false, &module), outputs = 1;
    /* What is read comes first, in case one buffer is both an input and an output. */
    for (int i = 0; i < count && !error; i++) error = call->roles[i] == OVERWRITTEN ? 0 : bring_to_device(call->buffers[i]);
    for (int i = 0; i < count && !error; i++) error = give_memory(call->buffers[i]);
    if (error) return error;
    Passing passings[count + 1];
    RemoteArgument arguments[4 + 2 * count];
    arguments[1] = call->scalars, arguments[2] = (RemoteArgument){{passings, count * sizeof *passings}};
    for (int i = 0; i < count; i++) {
        const Span span = span_of(call->buffers[i]);
        if (span.bytes > INT32_MAX) return TROUBLE(buffer_allocation_too_large, "a buffer of 2 GB cannot be shared.");
        passings[i] = (Passing){span.below, call->alignments[i], call->roles[i] != READ};
        arguments[3 + i] = (RemoteArgument){{(void *)(uintptr_t)(call->buffers[i]->device - span.below), span.bytes}};
        if (passings[i].is_written) arguments[3 + count + outputs++] = arguments[3 + i];
    }
    if ((error = invoke(module, call->routine, SHAPE(RUN_METHOD, 3 + count, outputs), arguments, reply))) return error;
    if (reply->outcome == MISALIGNED)
        return TROUBLE(unaligned_host_ptr, "a buffer's memory on the DSP is less aligned than the pipeline asks.");
    if (reply->outcome != DONE) return lose_session(0);
    totals.calls_run++;
    for (int i = 0; i < count; i++)
        if (passings[i].is_written) mark_written(call->buffers[i], true);
    return 0;
}

WEAK int farm_dsp_call(void *user_context, const Skeleton *skeleton, int routine, const char *title, const char *roles,
                       halide_buffer_t *const *buffers, const int32_t *alignments, uint64_t *scalars, int scalar_count,
                       int may_fall_back) {
    const Call call = {skeleton, routine, roles, buffers, alignments, {{scalars, scalar_count * sizeof *scalars}}};
    Reply reply;
    enter();
    const int error = open_device() ?: run(&call, &reply);
    if (error == halide_error_code_gpu_device_error && may_fall_back) return finish(user_context, 0), FALL_BACK;
    if (finish(user_context, error) || !reply.code) return error;
    reply.message[sizeof reply.message - 1] = 0;
    return farm_fail(user_context, reply.code, "On the DSP, in %s: %s", (uint64_t[]){STRING(title), STRING(reply.message)});
}

WEAK farm_dsp_totals_t farm_dsp_totals(void) {
    enter();
    const farm_dsp_totals_t now = {totals.libraries_opened, totals.calls_run, bytes_copied[1], bytes_copied[0]};
    return finish(NULL, 0), now;
}

WEAK Interface halide_hexagon_device_interface(void) { return &interface; }
WEAK int halide_hexagon_device_release(void *user_context) { return device_release(user_context, &interface), 0; }

WEAK bool halide_is_hexagon_available(void *user_context) {
    enter();
    const bool is_available = !open_device() && has_dsp();
    return finish(user_context, 0), is_available;
}

WEAK int halide_hexagon_wrap_device_handle(void *user_context, halide_buffer_t *buffer, void *address, uint64_t bytes) {
    const Span span = span_of(buffer);
    if (bytes < span.bytes - span.below)
        return FAIL(device_wrap_native_failed, "A buffer of %u bytes cannot wrap %u.", span.bytes - span.below, bytes);
    return wrap_native(user_context, buffer, (uintptr_t)address, &interface);
}

WEAK int halide_hexagon_detach_device_handle(void *user_context, halide_buffer_t *buffer) {
    return is_foreign(buffer) ? FAIL(incompatible_device_interface, "The buffer is not on the DSP.", 0)
                              : detach(user_context, buffer);
}

WEAK void *halide_hexagon_get_device_handle(void *user_context, halide_buffer_t *buffer) {
    return (void)user_context, is_foreign(buffer) ? NULL : (void *)(uintptr_t)buffer->device;
}

WEAK uint64_t halide_hexagon_get_device_size(void *user_context, halide_buffer_t *buffer) {
    return halide_hexagon_get_device_handle(user_context, buffer) ? span_of(buffer).bytes : 0;
}

/* Each skeleton votes for itself, now and whenever one is opened. -1 leaves a wish as it is. */
static int wish(int corner, int latency_us, int more_holders) {
    if (corner >= 0) wishes.corner = corner;
    if (latency_us >= 0) wishes.latency_us = latency_us;
    if (wishes.holders + more_holders >= 0) wishes.holders += more_holders;
    for (Module *module = modules; module; module = module->next) {
        Reply reply = {0};
        const int error = module->is_open ? vote(module, &reply) : 0;
        if (error) return error;
        if (reply.code) return TROUBLE(generic_error, "the DSP refused a vote for power, with status %i.", reply.code);
    }
    return 0;
}

WEAK int halide_hexagon_power_hvx_on(void *user_context) { return ON_DEVICE(wish(-1, -1, 1)); }
WEAK int halide_hexagon_power_hvx_off(void *user_context) { return ON_DEVICE(wish(-1, -1, -1)); }

WEAK void halide_hexagon_power_hvx_off_as_destructor(void *user_context, void *unused) {
    (void)unused, halide_hexagon_power_hvx_off(user_context);
}

WEAK int halide_hexagon_set_performance_mode(void *user_context, halide_hexagon_power_mode_t mode) {
    static const uint16_t votes[][2] = {{LOW, 1000},      {NOMINAL, USUAL_US}, {TURBO, AWAKE_US},       {NO_CORNER, ASLEEP_US},
                                        {LOW_PLUS, 1000}, {LOW_2, 1000},       {NOMINAL_PLUS, USUAL_US}};
    if (mode >= sizeof votes / sizeof *votes) return FAIL(generic_error, "%u is no power mode of Hexagon.", mode);
    return ON_DEVICE(wish(votes[mode][0], votes[mode][1], 0));
}

WEAK int halide_hexagon_set_performance(void *user_context, halide_hexagon_power_t *wanted) {
    const bool wants_speed = (wanted->set_mips && (wanted->mipsPerThread || wanted->mipsTotal)) ||
                             (wanted->set_bus_bw && wanted->bwMegabytesPerSec);
    const int corner = wants_speed ? TURBO : wanted->set_mips || wanted->set_bus_bw ? NO_CORNER : -1;
    return ON_DEVICE(wish(corner, !wanted->set_latency ? -1 : wanted->latency > 0 ? wanted->latency : ASLEEP_US, 0));
}

WEAK int halide_hexagon_set_thread_priority(void *user_context, int priority) {
    if (priority < 1 || priority > 255) return FAIL(generic_error, "%i is no priority from 1 to 255.", priority);
    return ON_DEVICE((wishes.priority = priority, 0));
}

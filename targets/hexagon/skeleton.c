/* The DSP's end of FastRPC. It is linked with a pipeline's routines and a runtime of their own. */
#include "remote.h"
#include "system.h"

int farm_take_vector_unit(void *);
void farm_give_back_vector_unit(void);
void *memmove(void *, const void *, size_t);
int HAP_power_set(void *client, void *request);

extern int (*const farm_routines[])(void *context, uint8_t *const *buffers, const uint64_t *scalars);
extern const uint64_t farm_digest;

/* A routine's context is its Reply. Of several threads that fail, the first is heard. */
void halide_error(void *context, const char *message) {
    Reply *reply = context;
    if (!reply || !REPLACE(reply->code, (int32_t){0}, halide_error_code_generic_error)) return;
    const size_t length = strlen(message) < sizeof reply->message ? strlen(message) : sizeof reply->message - 1;
    memcpy(reply->message, message, length);
    reply->message[length] = 0;
}

/* Nothing can replace these here, and skipping the hooks pays for the calls through the loader's table. */
void *halide_malloc(void *context, size_t bytes) { return halide_default_malloc(context, bytes); }
void halide_free(void *context, void *block) { halide_default_free(context, block); }

/* The system may lower the clocks from this corner while the DSP has little to do. The layout is that which tinygrad
   uses on phones, for version 2 of this request. */
static int vote(uint32_t corner, uint32_t latency_us) {
    static char client;
    struct {
        uint32_t type, unused;
        uint8_t may_scale, policy, sets_latency;
        uint32_t latency_us;
        uint8_t sets_corners, padding[3], target, lowest, highest;
        uint64_t of_other_requests[16];
    } request = {.type = 7, .may_scale = 1, .policy = 1, .sets_latency = 1, .latency_us = latency_us,
                 .sets_corners = 1, .target = corner};
    return HAP_power_set(&client, &request);
}

/* FastRPC gives a written buffer one address if it is in shared memory, and otherwise a copy to read and one to fill. */
static void run(const Request *request, uint32_t shape, const RemoteArgument *arguments, Reply *reply) {
    const Passing *passings = arguments[2].start;
    const RemoteArgument *input = arguments + 3, *output = arguments + INPUTS_OF(shape) + 1;
    const int count = INPUTS_OF(shape) - 3;
    uint8_t *buffers[count + 1];
    for (int i = 0; i < count; i++, input++) {
        uint8_t *start = passings[i].is_written ? output++->start : input->start;
        if (start != input->start) memmove(start, input->start, input->bytes);
        buffers[i] = start + passings[i].below;
        if (input->bytes && (uintptr_t)buffers[i] & (passings[i].alignment - 1)) reply->outcome = MISALIGNED;
    }
    if (reply->outcome != DONE || (reply->code = farm_take_vector_unit(reply))) return;
    const int code = farm_routines[request->routine](reply, buffers, arguments[1].start);
    farm_give_back_vector_unit();
    reply->code = code;
}

int farm_skel_handle_invoke(uint64_t handle, uint32_t shape, RemoteArgument *arguments) {
    (void)handle;
    if (METHOD_OF(shape) == OPEN_METHOD) return arguments[INPUTS_OF(shape)].handle = 1, 0;
    if (METHOD_OF(shape) == CLOSE_METHOD) return vote(NO_CORNER, UINT16_MAX), 0;
    if (!INPUTS_OF(shape) || !OUTPUTS_OF(shape) || arguments->bytes != sizeof(Request) ||
        arguments[INPUTS_OF(shape)].bytes != sizeof(Reply))
        return FROM_DSP + BAD_PARAMETER;
    const Request *request = arguments->start;
    Reply *reply = arguments[INPUTS_OF(shape)].start;
    reply->code = reply->message[0] = 0;
    reply->outcome = request->digest == farm_digest ? DONE : STALE;
    if (reply->outcome != DONE) return 0;
    if (METHOD_OF(shape) == VOTE_METHOD) reply->code = vote(request->corner, request->latency_us);
    else run(request, shape, arguments, reply);
    return 0;
}

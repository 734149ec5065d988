/* What both ends of Qualcomm's FastRPC agree on. The facts are from github.com/qualcomm/fastrpc. */
#pragma once
#include "abi.h"

/* A call's arguments are its input buffers, its output buffers and then its handles. */
typedef union {
    struct {
        void *start;
        size_t bytes;
    };
    uint64_t handle;
} RemoteArgument;

#define SHAPE(method, inputs, outputs) ((uint32_t)(method) << 24 | (inputs) << 16 | (outputs) << 8)
#define METHOD_OF(shape) ((shape) >> 24 & 31)
#define INPUTS_OF(shape) ((shape) >> 16 & 255)
#define OUTPUTS_OF(shape) ((shape) >> 8 & 255)

enum { OPEN_METHOD, CLOSE_METHOD }; /* of every skeleton */
enum { COMPUTE_DSP = 3, SYSTEM_HEAP = 25, CACHED = 1 };
enum { THREAD_PARAMETERS = 1, UNSIGNED_MODULES = 2 };                /* requests of remote_session_control */
enum { DSP_INFO = 2 };                                               /* of remote_handle_control */
enum { HAS_DOMAIN = 0, HAS_UNSIGNED_DOMAIN = 1, ARCHITECTURE = 6 }; /* what that can be asked */

/* Statuses. Most have FROM_DSP added if they arose there. */
#define FROM_DSP 0x80000400u
#define STATUSES 0x400u
enum {
    UNABLE_TO_LOAD = 0x06, BAD_STATE = 0x0d, BAD_PARAMETER = 0x0e, INVALID_SIGNATURE = 0x38, INVALID_DEVICE = 0x3b,
    NO_SUCH_DEVICE = 0x43, NO_SUCH_FILE = 0x45, NO_ROOT_OF_TRUST = 0x69, CONNECTION_REFUSED = 0x72,
    UNSIGNED_MODULE = 0x81, INVALID_HASH = 0x82,
};
enum { NO_SUCH_SESSION = 39, CONNECTION_RESET = 104 }; /* never with FROM_DSP */

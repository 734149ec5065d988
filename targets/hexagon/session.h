/* The session with the DSP: libcdsprpc.so, which is opened at first use, and a handle for each pipeline's skeleton. */
#pragma once
#include "delivery.h"
#include "device_driver.h"
#include "dsp.h"
#include "remote.h"

/* As a pipeline holds it. offload.py writes this. */
typedef struct {
    uint64_t digest;
    uint32_t architecture, bytes; /* the first as the DSP gives it: 0x66 for v66 */
    char file[48];
    uint8_t contents[];
} Skeleton;

typedef struct Module {
    struct Module *next;
    uint64_t digest, handle;
    bool is_open, was_refused;
} Module;

static struct {
    int (*open)(const char *, uint64_t *);
    int (*invoke)(uint64_t, uint32_t, RemoteArgument *);
    int (*close)(uint64_t);
    /* Older releases lack these. */
    int (*control_session)(uint32_t, void *, uint32_t);
    int (*control)(uint32_t, void *, uint32_t);
    void *(*allocate)(int, uint32_t, int);
    void (*free)(void *);
} rpc;

enum { STACK_BYTES = 256 << 10, AWAKE_US = 10, USUAL_US = 100, ASLEEP_US = UINT16_MAX, TRIES = 3 };

static Module *modules;
static farm_dsp_totals_t totals;
static struct {
    uint32_t corner, latency_us;
    int holders, priority;
} wishes = {NOMINAL, USUAL_US, 0, -1};

/* If there is no FastRPC, `details` says why. */
static void find_fastrpc(void) {
    void *library = dlopen("libcdsprpc.so", RTLD_LAZY);
    if (!library) add_details(dlerror() ?: "libcdsprpc.so cannot be opened");
#ifdef __ANDROID__ /* a program that is no app may not search there */
    const char *other = sizeof(void *) == 8 ? "/vendor/lib64/libcdsprpc.so" : "/vendor/lib/libcdsprpc.so";
#else
    const char *other = "libcdsprpc.so.1";
#endif
    if (!library && !(library = dlopen(other, RTLD_LAZY))) return;
    details[0] = 0;
    if (find_symbols(library, "remote_handle64_open\0remote_handle64_invoke\0remote_handle64_close\0", (void **)&rpc)) {
        rpc.open = NULL;
        return add_details("libcdsprpc.so is too old to have remote_handle64_open");
    }
    rpc.control_session = dlsym(library, "remote_session_control");
    rpc.control = dlsym(library, "remote_handle_control");
    if ((rpc.free = dlsym(library, "rpcmem_free"))) rpc.allocate = dlsym(library, "rpcmem_alloc");
}

/* -1 if the system cannot say. */
static int64_t capability(uint32_t attribute) {
    uint32_t question[] = {COMPUTE_DSP, attribute, 0};
    return rpc.control && !rpc.control(DSP_INFO, question, sizeof question) ? (int64_t)question[2] : -1;
}

/* FastRPC answers the first question from files that an app may not be allowed to see, and not every kernel answers the
   second. So a "no" only explains a failure, and never stops an attempt. */
static bool has_dsp(void) { return rpc.open && (capability(HAS_DOMAIN) || capability(ARCHITECTURE) > 0); }

static void close_handles(void) {
    for (Module *module = modules; module; module = module->next)
        if (module->is_open) rpc.close(module->handle), module->is_open = module->was_refused = false;
}

static void close_modules(void) {
    close_handles();
    for (Module *module; (module = modules); free(module)) modules = module->next;
}

static bool has_restarted(uint32_t status) {
    return status == CONNECTION_RESET || status == NO_SUCH_SESSION || status == FROM_DSP + BAD_STATE;
}

/* FastRPC starts a new session only once every handle of the old one is closed. */
static int lose_session(uint32_t status) {
    close_modules();
    if (has_restarted(status))
        return TROUBLE(gpu_device_error, "the DSP restarted, or ended this program's session (FastRPC's status %p). "
                                         "The outputs are incomplete. The next call starts a new session.", status);
    return TROUBLE(gpu_device_error, "a call of the DSP failed with FastRPC's status %p. The outputs are incomplete. "
                                     "The next call starts a new session.", status);
}

/* `arguments` has room for the Request and the Reply. */
static int invoke(Module *module, uint32_t routine, uint32_t shape, RemoteArgument *arguments, Reply *reply) {
    Request request = {module->digest, routine, wishes.corner, wishes.holders ? AWAKE_US : wishes.latency_us, 0};
    arguments[0] = (RemoteArgument){{&request, sizeof request}};
    arguments[INPUTS_OF(shape)] = (RemoteArgument){{reply, sizeof *reply}};
    reply->outcome = NO_ANSWER;
    const int status = rpc.invoke(module->handle, shape, arguments);
    return status ? lose_session(status) : 0;
}

static int vote(Module *module, Reply *reply) {
    return invoke(module, 0, SHAPE(VOTE_METHOD, 1, 1), (RemoteArgument[2]){0}, reply);
}

/* The loader gives one status for most of its refusals, so what we know of the file and the session tells them apart. */
static int explain_refusal(const char *file, uint32_t status, bool is_delivered, bool may_be_unsigned) {
    const bool is_from_dsp = status - FROM_DSP < STATUSES;
    const uint32_t cause = is_from_dsp ? status - FROM_DSP : status;
    if (!is_from_dsp && !has_dsp()) return TROUBLE(gpu_device_error, "there is no DSP: this device has no compute DSP.");
    if (has_restarted(status))
        return close_modules(),
               TROUBLE(gpu_device_error, "the DSP restarted (FastRPC's status %p), and starts no new session while "
                       "another shared library holds the old one. Call halide_hexagon_device_release in each.", status);
    if (cause == CONNECTION_REFUSED || cause == INVALID_DEVICE || cause == NO_SUCH_DEVICE)
        return TROUBLE(gpu_device_error, "there is no DSP that this program may use (FastRPC's status %p).", status);
    const bool is_of_signature =
        cause == INVALID_SIGNATURE || cause == NO_ROOT_OF_TRUST || cause == UNSIGNED_MODULE || cause == INVALID_HASH;
    if (!is_of_signature && (!is_delivered || cause == NO_SUCH_FILE))
        return TROUBLE(gpu_device_error, "the skeleton %s is missing (FastRPC's status %p). Set TMPDIR to a folder that "
                       "can be written, or put the `dsp` artifact on ADSP_LIBRARY_PATH under that name.",
                       STRING(file), status);
    if (is_of_signature || !may_be_unsigned)
        return TROUBLE(gpu_device_error, "the DSP refused the signature of %s (FastRPC's status %p), since it runs no "
                       "unsigned code for this program. Sign the `dsp` artifact, and put it on ADSP_LIBRARY_PATH "
                       "under that name.", STRING(file), status);
    return TROUBLE(gpu_device_error, "the DSP could not load %s (FastRPC's status %p). The system's log says why.",
                   STRING(file), status);
}

/* Both requests count only before a session's first handle is opened. */
static bool ask_for_unsigned_session(void) {
    if (!rpc.control_session) return false;
    int32_t wants_unsigned[] = {COMPUTE_DSP, 1}, threads[] = {COMPUTE_DSP, wishes.priority, STACK_BYTES};
    rpc.control_session(THREAD_PARAMETERS, threads, sizeof threads);
    return capability(HAS_UNSIGNED_DOMAIN) && !rpc.control_session(UNSIGNED_MODULES, wants_unsigned, sizeof wants_unsigned);
}

static int open_module(const Skeleton *skeleton, Module *module) {
    if (!rpc.open)
        return TROUBLE(gpu_device_error, "there is no DSP: %s. From Android 12, an app must name libcdsprpc.so in "
                                         "<uses-native-library>.", STRING(details));
    const int64_t architecture = capability(ARCHITECTURE);
    if (architecture > 0 && (architecture & 0xff) < skeleton->architecture)
        return TROUBLE(gpu_device_error, "the DSP is a v%u%u, and the pipeline was built for a v%u%u.",
                       architecture >> 4 & 15, architecture & 15, skeleton->architecture >> 4,
                       skeleton->architecture & 15);

    char uri[160];
    append_text(append_text(append_text(uri, "file:///"), skeleton->file), "?" SKELETON_ENTRY "&_modver=1.0&_dom=cdsp");
    int status, tries = 0;
    bool may_be_unsigned;
    Delivery delivery;
    do {
        may_be_unsigned = ask_for_unsigned_session();
        delivery = deliver(skeleton->file, skeleton->contents, skeleton->bytes);
        status = rpc.open(uri, &module->handle);
        withdraw(&delivery, skeleton->file);
        if (has_restarted(status)) close_handles();
        /* Another process of this user may withdraw the file that both have delivered. */
    } while (status && ++tries < TRIES && (has_restarted(status) || (delivery.folder >= 0 && may_be_unsigned)));
    if (status) return explain_refusal(skeleton->file, status, delivery.folder >= 0, may_be_unsigned);
    module->is_open = true, totals.libraries_opened++;
    Reply reply;
    const int error = vote(module, &reply);
    if (error || reply.outcome == DONE) return error;
    module->is_open = false, rpc.close(module->handle);
    return TROUBLE(gpu_device_error, "the skeleton %s on ADSP_LIBRARY_PATH is from another build. Replace or remove it.",
                   STRING(skeleton->file));
}

/* A caller that has another version to run need not hear the same refusal again. */
static int find_module(const Skeleton *skeleton, bool remembers_refusal, Module **found) {
    Module *module = modules;
    while (module && module->digest != skeleton->digest) module = module->next;
    if (!module) {
        if (!(module = malloc(sizeof *module))) return TROUBLE(out_of_memory, "the host has no memory left.");
        *module = (Module){modules, skeleton->digest, 0, false, false};
        modules = module;
    }
    if ((*found = module)->is_open) return 0;
    if (module->was_refused && remembers_refusal) return TROUBLE(gpu_device_error, "the DSP has refused it before.");
    module->was_refused = true; /* unless the session is lost, which frees the module */
    return open_module(skeleton, module);
}

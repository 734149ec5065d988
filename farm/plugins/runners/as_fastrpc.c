/* A stand-in for libcdsprpc.so, which starts as_dsp.c by FARM_DSP_COMMAND. As FastRPC does, it maps a buffer of
   rpcmem_alloc for the length of a call, and copies any other: an input only in, and an output only out.

   FARM_DSP_FAULT makes it another device: `absent` has no compute DSP, `hidden` has one and says that it has none,
   `no_heap` gives no shared memory, `signed` runs no unsigned code, `v62` is that old, and `restart N` loses its DSP
   during the Nth call, or `restart after N` once that is over. */
#include "dsp_link.h"

#ifdef __arm__
enum { SYS_clone = 120, SYS_execve = 11, SYS_pipe2 = 359, SYS_dup3 = 358, SYS_kill = 37, SYS_wait4 = 114,
       SYS_memfd_create = 385, SYS_ftruncate = 93, SYS_exit_group = 248, SYS_lseek = 19 };
#else
enum { SYS_clone = 220, SYS_execve = 221, SYS_pipe2 = 59, SYS_dup3 = 24, SYS_kill = 129, SYS_wait4 = 260,
       SYS_memfd_create = 279, SYS_ftruncate = 46, SYS_exit_group = 94, SYS_lseek = 62 };
#endif
enum { CLOSE_ON_EXEC = 02000000, MOST_HANDLES = 64, WATCHED_BYTES = 128, POISON = 0x5b };
#define CALL(number, a, b, c) syscall(number, (long)(a), (long)(b), (long)(c), 0L, 0L, 0L)

typedef struct Block {
    struct Block *next; /* in the order of MEMORY */
    Mapping place;
    char *start;
} Block;

static Lock guard;
static Block *blocks;
static struct {
    long process; /* 0 before it starts, and -1 once it is lost */
    int orders[2], answers[2], lifeline[2], open_handles;
    struct {
        uint32_t module;
        uint64_t own;
    } handles[MOST_HANDLES];
} dsp;
static bool is_unsigned;
static uint32_t stack_bytes = 16 << 10, invocations;
uint64_t farm_stand_in_packets; /* that skeletons have executed, if qemu is counting them */

static const char *fault(const char *name) {
    const char *text = getenv("FARM_DSP_FAULT") ?: "";
    return strlen(text) >= strlen(name) && !memcmp(text, name, strlen(name)) ? text + strlen(name) : NULL;
}

static Block *new_block(size_t bytes) {
    static uint32_t granules_in_all;
    if (!granules_in_all) {
        const long file = CALL(SYS_memfd_create, "dsp", 0, 0);
        if (file < 0 || CALL(SYS_dup3, file, MEMORY, 0) < 0) abort();
        CALL(SYS_close, file, 0, 0);
    }
    Mapping place = {0, bytes / GRANULE + 1, 0, bytes};
    Block **link = &blocks, *block;
    for (; *link && (*link)->place.first_granule < place.first_granule + place.granules; link = &(*link)->next)
        place.first_granule = (*link)->place.first_granule + (*link)->place.granules;
    const uint32_t past = place.first_granule + place.granules;
    if (past > granules_in_all) {
        if (past >= INT32_MAX / GRANULE || CALL(SYS_ftruncate, MEMORY, past * GRANULE, 0)) return NULL;
        granules_in_all = past;
    }
    char *start = map_memory(NULL, &place, true);
    if (!start || !(block = malloc(sizeof *block))) return NULL;
    for (size_t at = 0; at < bytes; at += 8) *(volatile uint64_t *)(start + at) = POISON * 0x0101010101010101u;
    *block = (Block){*link, place, start};
    return *link = block;
}

static Block **link_to(const char *address) {
    Block **link = &blocks;
    while (*link && (size_t)(address - (*link)->start) >= (*link)->place.bytes) link = &(*link)->next;
    return link;
}

static void free_block(Block *block) {
    Block **link = &blocks;
    while (*link != block) link = &(*link)->next;
    *link = block->next;
    munmap(block->start, (size_t)block->place.granules * GRANULE);
    free(block);
}

void *rpcmem_alloc(int heap, uint32_t flags, int bytes) {
    if (fault("absent") || fault("no_heap")) return NULL;
    lock(&guard);
    const Block *block = heap == SYSTEM_HEAP && flags == CACHED && bytes > 0 ? new_block(bytes) : NULL;
    return unlock(&guard), block ? block->start : NULL;
}

void rpcmem_free(void *start) {
    lock(&guard);
    if (!*link_to(start) || (*link_to(start))->start != start) abort();
    free_block(*link_to(start));
    unlock(&guard);
}

static bool start_dsp(void) {
    static char text[4096], threads[32] = "HL_NUM_THREADS=";
    const char *command = getenv("FARM_DSP_COMMAND"), *count = getenv("HL_NUM_THREADS") ?: "2";
    if (!command || *command != '/' || strlen(command) >= sizeof text || strlen(count) > 8) return false;
    char *words[16] = {text}, **last = words;
    append_text(text, command), append_text(threads + 15, count);
    for (char *at = text; *at && last < words + 14; at++)
        if (*at == '\n') *at = 0, *++last = at + 1;
    int *const pipes[] = {dsp.orders, dsp.answers, dsp.lifeline};
    for (int i = 0; i < 3; i++)
        if (CALL(SYS_pipe2, pipes[i], CLOSE_ON_EXEC, 0)) abort();
    if (!(dsp.process = CALL(SYS_clone, 17, 0, 0))) {
        CALL(SYS_dup3, dsp.orders[0], 0, 0), CALL(SYS_dup3, dsp.answers[1], 1, 0);
        CALL(SYS_dup3, dsp.lifeline[0], LIFELINE, 0);
        CALL(SYS_execve, words[0], words, ((char *[]){threads, NULL}));
        CALL(SYS_exit_group, 127, 0, 0);
    }
    if (dsp.process < 0) abort();
    /* The other end of the orders stays open, so that writing to a DSP that is gone raises no signal. */
    CALL(SYS_close, dsp.answers[1], 0, 0), CALL(SYS_close, dsp.lifeline[0], 0, 0);
    return true;
}

static void end_dsp(void) {
    if (dsp.process <= 0) return;
    CALL(SYS_kill, dsp.process, 9, 0), CALL(SYS_wait4, dsp.process, 0, 0);
    const int files[] = {dsp.orders[0], dsp.orders[1], dsp.answers[0], dsp.lifeline[1]};
    for (int i = 0; i < 4; i++) CALL(SYS_close, files[i], 0, 0);
    dsp.process = -1;
}

/* qemu's plugin, if there is one, gives its total before and after the skeleton runs. */
static bool await(Answer *answer) {
    uint32_t head[2];
    for (uint64_t total, sign = -1; read_all(dsp.answers[0], head, sizeof head); sign = -sign) {
        if (head[0] == SERVED) return read_all(dsp.answers[0], answer, sizeof *answer);
        if (head[0] != EXECUTED || !read_all(dsp.answers[0], &total, sizeof total)) break;
        farm_stand_in_packets += sign * total;
    }
    return false;
}

static bool is_written(const RemoteArgument *outputs, int count, const char *address) {
    for (int i = 0; i < count; i++)
        if ((size_t)(address - (char *)outputs[i].start) < outputs[i].bytes) return true;
    return false;
}

static Answer exchange(Order order, const RemoteArgument *arguments, bool restarts) {
    static Mapping mappings[MOST_ARGUMENTS];
    static char watched[MOST_ARGUMENTS][WATCHED_BYTES];
    const int inputs = INPUTS_OF(order.shape), count = inputs + OUTPUTS_OF(order.shape);
    if (dsp.process < 0) return (Answer){NO_SUCH_SESSION, 0, 0};
    size_t copied = 0;
    for (int i = 0; i < count; i++) {
        const Block *block = *link_to(arguments[i].start);
        mappings[i] = block ? block->place : (Mapping){0};
        mappings[i].offset = block ? (size_t)((char *)arguments[i].start - block->start) : copied;
        mappings[i].bytes = arguments[i].bytes;
        if (block && mappings[i].offset + arguments[i].bytes > block->place.bytes) return (Answer){BAD_PARAMETER, 0, 0};
        if (!block) copied += (arguments[i].bytes + 127) & -128;
    }
    Block *copies = new_block(copied);
    if (!copies) return (Answer){BAD_PARAMETER, 0, 0};
    size_t watched_bytes[count + 1];
    for (int i = 0; i < count; i++) {
        const char *past = (char *)arguments[i].start + arguments[i].bytes;
        const size_t room = (size_t)mappings[i].granules * GRANULE - mappings[i].offset - mappings[i].bytes;
        watched_bytes[i] = i < inputs || !mappings[i].granules ? 0 : room < WATCHED_BYTES ? room : WATCHED_BYTES;
        memcpy(watched[i], past, watched_bytes[i]);
        if (mappings[i].granules) continue;
        mappings[i].first_granule = copies->place.first_granule, mappings[i].granules = copies->place.granules;
        if (i < inputs) memcpy(copies->start + mappings[i].offset, arguments[i].start, arguments[i].bytes);
    }
    order.stack_bytes = stack_bytes;
    write_all(dsp.orders[1], &order, sizeof order), write_all(dsp.orders[1], mappings, count * sizeof *mappings);
    Answer answer;
    bool is_alive = !restarts && await(&answer);
    for (int i = inputs; i < count && is_alive; i++) {
        const char *past = (char *)arguments[i].start + arguments[i].bytes;
        if (mappings[i].first_granule == copies->place.first_granule && !answer.status)
            memcpy(arguments[i].start, copies->start + mappings[i].offset, arguments[i].bytes);
        /* No guard page can follow a buffer that starts a page, so a write just past it is taken for a fault. */
        for (size_t at = 0; at < watched_bytes[i]; at++)
            is_alive &= past[at] == watched[i][at] || is_written(arguments + inputs, count - inputs, past + at);
    }
    free_block(copies);
    return is_alive ? answer : (end_dsp(), (Answer){restarts ? CONNECTION_RESET : FROM_DSP + BAD_STATE, 0, 0});
}

/* Gives the first file of that name in the folders that the variables list. */
static Block *find_file(const char *name) {
    for (const char *next = getenv("DSP_LIBRARY_PATH") ?: getenv("ADSP_LIBRARY_PATH") ?: ""; *next; next += *next == ';') {
        char path[1024], *end = path;
        for (; *next && *next != ';'; next++)
            if (end < path + 512) *end++ = *next;
        append_text(append_text(end, "/"), name);
        const long file = CALL(SYS_openat, -100, path, CLOSE_ON_EXEC);
        if (file < 0) continue;
        Block *block = new_block(CALL(SYS_lseek, file, 0, 2));
        if (!block || CALL(SYS_lseek, file, 0, 0) || !read_all(file, block->start, block->place.bytes)) abort();
        return CALL(SYS_close, file, 0, 0), block;
    }
    return NULL;
}

static void unload(uint32_t module) { exchange((Order){UNLOAD_MODULE, module, 0, 0, 0}, NULL, false); }

/* file:///FILE?ENTRY&_modver=1.0&_dom=cdsp */
static int open_handle(const char *uri, uint64_t *handle) {
    char text[256], *file = text + 8, *entry = file, *rest;
    if (strlen(uri) >= sizeof text || strlen(uri) < 8 || memcmp(uri, "file:///", 8)) return BAD_PARAMETER;
    for (append_text(text, uri); *entry && *entry != '?';) entry++;
    for (rest = entry; *rest && *rest != '&';) rest++;
    if (!is_same(rest, "&_modver=1.0&_dom=cdsp")) return BAD_PARAMETER;
    *entry++ = *rest = 0;
    if (dsp.process < 0 && !dsp.open_handles) dsp.process = 0;
    if (fault("absent") || (!dsp.process && !start_dsp())) return CONNECTION_REFUSED;
    int slot = 0;
    while (slot < MOST_HANDLES && dsp.handles[slot].module) slot++;
    /* The real loader does not say whether the file is absent or unsigned. */
    Block *contents = slot < MOST_HANDLES && is_unsigned ? find_file(file) : NULL;
    if (!contents) return FROM_DSP + UNABLE_TO_LOAD;
    const RemoteArgument parts[] = {{{contents->start, contents->place.bytes}}, {{entry, strlen(entry) + 1}}};
    const Answer loaded = exchange((Order){LOAD_MODULE, 0, SHAPE(0, 2, 0), 0, 0}, parts, false);
    free_block(contents);
    if (loaded.status) return loaded.status;
    int32_t length = strlen(uri) + 1;
    const RemoteArgument name[] = {{{&length, sizeof length}}, {{(void *)uri, length}}};
    const Answer opened = exchange((Order){INVOKE, loaded.module, SHAPE(OPEN_METHOD, 2, 0) | 1, 0, 0}, name, false);
    if (opened.status) return unload(loaded.module), opened.status;
    dsp.handles[slot].module = loaded.module, dsp.handles[slot].own = opened.handle;
    return dsp.open_handles++, *handle = slot, 0;
}

int remote_handle64_open(const char *uri, uint64_t *handle) {
    lock(&guard);
    const int status = open_handle(uri, handle);
    return unlock(&guard), status;
}

int remote_handle64_invoke(uint64_t handle, uint32_t shape, RemoteArgument *arguments) {
    if (handle >= MOST_HANDLES || !dsp.handles[handle].module) abort();
    uint32_t fatal = 0;
    const char *when = fault("restart "), *later = when ? fault("restart after ") : NULL;
    for (const char *digit = later ?: when ?: ""; *digit;) fatal = fatal * 10 + *digit++ - '0';
    lock(&guard);
    const Order order = {INVOKE, dsp.handles[handle].module, shape, 0, dsp.handles[handle].own};
    const bool restarts = ++invocations == fatal;
    const int status = exchange(order, arguments, restarts && !later).status;
    if (restarts) end_dsp();
    return unlock(&guard), status;
}

int remote_handle64_close(uint64_t handle) {
    if (handle >= MOST_HANDLES || !dsp.handles[handle].module) abort();
    lock(&guard);
    const uint32_t module = dsp.handles[handle].module;
    const Order order = {INVOKE, module, SHAPE(CLOSE_METHOD, 0, 0) | 1 << 4, 0, dsp.handles[handle].own};
    const int status = exchange(order, NULL, false).status;
    unload(module);
    dsp.handles[handle].module = 0;
    if (!--dsp.open_handles) end_dsp(), dsp.process = 0, is_unsigned = false;
    return unlock(&guard), status;
}

int remote_session_control(uint32_t request, const int32_t *words, uint32_t bytes) {
    if (bytes != (request == THREAD_PARAMETERS ? 12 : 8) || words[0] != COMPUTE_DSP) return BAD_PARAMETER;
    if (request == THREAD_PARAMETERS && dsp.process <= 0 && words[2] > 0) stack_bytes = words[2];
    if (request == UNSIGNED_MODULES && dsp.process <= 0) is_unsigned = words[1] && !fault("signed");
    return 0;
}

int remote_handle_control(uint32_t request, uint32_t *words, uint32_t bytes) {
    if (request != DSP_INFO || bytes != 12 || words[0] != COMPUTE_DSP) return BAD_PARAMETER;
    if (words[1] == HAS_DOMAIN) words[2] = !fault("absent") && !fault("hidden");
    else if (fault("absent")) return CONNECTION_REFUSED;
    else if (words[1] == ARCHITECTURE) words[2] = fault("v62") ? 0x62 : 0x68;
    else words[2] = words[1] == HAS_UNSIGNED_DOMAIN && !fault("signed");
    return 0;
}

/* Calls one pipeline for as long as requests come on stdin, and answers each with records on stdout. harness.py is the
   other end. The linker names the pipeline's argv entry point `farm_harness_entry`. */
#include "records.h"
#include "system.h"

#include "device.h"
#include "profiler.h"

int farm_harness_entry(void **);
intptr_t read(int, void *, size_t);
void *memmove(void *, const void *, size_t);
int mprotect(void *, size_t, int);
int clock_gettime(int, long[2]);

/* The first four bring arguments. HOLD brings no output's contents, and keeps them for TIME, COPY or TRACE. */
enum Mode { QUERY, RUN, COUNT, HOLD, TIME, COPY, PROFILE, TRACE };
enum Role { SCALAR, INPUT, OUTPUT };
enum { GUARD = 1 << 20, NO_ACCESS = 0, READ_ONLY = 1, WRITABLE = 3, POISON = 0x5b };
enum { RAW_MONOTONIC = 4 }; /* the one clock that Linux and Apple's systems number alike */
enum { FEWEST_SAMPLED = 12 }; /* with fewer, one thin tile at a border could stand for most of the tasks */
enum { WORTH_HUGE_PAGES = 4 << 20, MOST_BATCHES = 4096, COPIED_AT_ONCE = 1 << 16 };

typedef struct {
    struct {
        uint32_t role;
        struct halide_type_t type;
        uint32_t dimensions, bytes, host_offset, alignment;
    } sent;
    char *kept, *pages, *placed; /* a scalar is kept, and so is an output that each call must start from */
    halide_buffer_t buffer;
} Argument;

static struct {
    uint32_t mode, count;
    int64_t calls, nanoseconds;
} request;
static Argument *arguments, *end;
static void **slots;
static const struct halide_device_interface_t *device; /* that the pipeline has used */
static Lock output_lock;
static bool is_printing;

static void send(enum Record record, const void *data, uint32_t bytes) {
    lock(&output_lock);
    write_all(1, (uint32_t[]){record, bytes}, 8);
    write_all(1, data, bytes);
    unlock(&output_lock);
}

static void send_text(enum Record record, const char *text) { send(record, text, strlen(text)); }
static void on_error(void *user_context, const char *text) { (void)user_context, send_text(MESSAGE, text); }

static void on_print(void *user_context, const char *text) {
    (void)user_context;
    if (is_printing) send_text(PRINTED, text);
}

static void *checked(void *memory) {
    if (!memory) abort();
    return memory;
}

static bool receive(void *into, size_t bytes) {
    for (intptr_t more; bytes && (more = read(0, into, bytes)) > 0; bytes -= more) into = (char *)into + more;
    return !bytes;
}

static void *received(void *into, size_t bytes) { return checked(receive(into, bytes) ? into : NULL); }
static void *allocate(size_t bytes) { return checked(malloc(bytes + 1)); }
static size_t room_of(const Argument *a) { return (a->sent.bytes + getpagesize() - 1) & -(size_t)getpagesize(); }

/* A buffer has pages of its own between two guards, and lies flush with one as far as its alignment allows. One that
   is timed lies where malloc would put it instead: 16 bytes into a page, or further if its alignment is more. */
static char *address_of(const Argument *a, bool at_end) {
    const size_t mask = a->sent.alignment - 1, host_offset = a->sent.host_offset;
    const size_t highest = ((room_of(a) - a->sent.bytes + host_offset) & ~mask) - host_offset;
    const size_t as_a_caller = ((mask | 15) + 1 - (size_t)a->pages - host_offset) & (mask | 4095);
    return a->pages + (request.mode == HOLD ? as_a_caller : at_end ? highest : -host_offset & mask);
}

static void receive_arguments(void) {
    arguments = allocate(request.count * sizeof *arguments), end = arguments + request.count;
    slots = allocate(request.count * sizeof *slots);
    for (Argument *a = arguments; a < end; a++) {
        *a = (Argument){0};
        received(&a->sent, sizeof a->sent);
        const size_t room = room_of(a), bytes = a->sent.bytes, shape = a->sent.dimensions * sizeof *a->buffer.dim;
        a->buffer.type = a->sent.type, a->buffer.dimensions = a->sent.dimensions;
        a->buffer.dim = received(allocate(shape), shape);
        if (a->sent.role == SCALAR || (a->sent.role == OUTPUT && request.mode != HOLD))
            a->kept = received(allocate(bytes), bytes);
        slots[a - arguments] = a->sent.role == SCALAR ? (void *)a->kept : &a->buffer;
        if (a->sent.role == SCALAR || request.mode == QUERY) continue;
        a->pages = (char *)checked(map_pages(room + 2 * GUARD)) + GUARD;
        if (room >= WORTH_HUGE_PAGES) prefer_huge_pages(a->pages, room); /* as NumPy does */
        a->placed = address_of(a, request.mode == RUN);
        a->buffer.host = (uint8_t *)a->placed + a->sent.host_offset;
        if (a->sent.role == INPUT) received(a->placed, bytes);
        else if (!a->kept) memset(a->placed, POISON, bytes);
        if (request.mode != RUN) continue;
        mprotect(a->pages - GUARD, GUARD, NO_ACCESS), mprotect(a->pages + room, GUARD, NO_ACCESS);
    }
}

static void free_arguments(void) {
    for (Argument *a = arguments; a < end; a++) {
        device = a->buffer.device_interface ?: device;
        halide_device_free(NULL, &a->buffer);
        if (a->pages) munmap(a->pages - GUARD, room_of(a) + 2 * GUARD);
        free(a->kept), free(a->buffer.dim);
    }
    free(arguments), free(slots);
    end = arguments = NULL, slots = NULL;
    farm_set_kept_memory_limit(farm_set_kept_memory_limit(0));
}

static void place(Argument *a, bool at_end) {
    const bool is_protected = request.mode == RUN && a->sent.role == INPUT && a->sent.bytes;
    char *contents = a->kept ?: a->placed;
    if (is_protected) mprotect(a->pages, room_of(a), WRITABLE);
    if ((a->placed = address_of(a, at_end)) != contents) memmove(a->placed, contents, a->sent.bytes);
    if (is_protected) mprotect(a->pages, room_of(a), READ_ONLY);
    halide_device_free(NULL, &a->buffer);
    a->buffer.host = (uint8_t *)a->placed + a->sent.host_offset;
}

#ifdef __linux__
#include "dsp.h"
/* Only a library for a target with a DSP has these, and only the stand-in for one counts its packets. */
WEAK int halide_reuse_device_allocations(void *, bool);
WEAK extern uint64_t farm_stand_in_packets;
WEAK farm_dsp_totals_t farm_dsp_totals(void);
WEAK const struct halide_device_interface_t *halide_hexagon_device_interface(void);

static uint64_t dsp_calls(void) { return farm_dsp_totals ? farm_dsp_totals().calls_run : 0; }
static uint64_t dsp_packets(void) { return &farm_stand_in_packets ? farm_stand_in_packets : 0; }

/* Memory that is used again would hold the right values from an earlier call. */
static void keep_dsp_memory(bool keeps) {
    if (farm_dsp_totals) halide_reuse_device_allocations(NULL, keeps);
}

/* A call that is measured finds its buffers on the DSP, as a GPU's second call does. */
static void make_resident(void) {
    for (Argument *a = arguments; a < end && halide_hexagon_device_interface; a++)
        if (a->pages) halide_copy_to_device(NULL, &a->buffer, halide_hexagon_device_interface());
}
#else
static uint64_t dsp_calls(void) { return 0; }
static uint64_t dsp_packets(void) { return 0; }
static void keep_dsp_memory(bool keeps) { (void)keeps; }
static void make_resident(void) {}
#endif

/* A Func that is never computed would pass its check if its memory still held the values of an earlier call. */
static void *poisoned_malloc(void *user_context, size_t bytes) {
    void *block = halide_default_malloc(user_context, bytes);
    return block ? memset(block, POISON, bytes < GUARD ? bytes : GUARD) : NULL;
}

__attribute__((noinline)) static void poison_stack(void) {
    char stack[128 << 10];
    __asm__ volatile("" : : "r"(memset(stack, POISON, sizeof stack)) : "memory");
}

static int64_t now(void) {
    long time[2];
    clock_gettime(RAW_MONOTONIC, time);
    return time[0] * 1000000000ll + time[1];
}

/* A GPU's work goes on after the call returns, and its results stay there. */
static int for_each_output(int (*action)(void *, halide_buffer_t *)) {
    int code = 0;
    for (Argument *a = arguments; a < end && !code; a++) code = a->sent.role == OUTPUT ? action(NULL, &a->buffer) : 0;
    return code;
}

/* The batches follow each other with nothing sent between them, so that the pool's threads stay awake. */
static int time_batches(int (*function)(void **)) {
    static int64_t times[MOST_BATCHES];
    int code = 0, count = 0;
    send(STARTED, NULL, 0);
    for (int64_t left = request.nanoseconds; !count || (!code && left > 0 && count < MOST_BATCHES);) {
        const int64_t start = now();
        for (int64_t calls = request.calls; calls-- && !(code = function(slots));) {}
        code = code ?: for_each_output(halide_device_sync);
        left -= times[count++] = now() - start;
    }
    send(NANOSECONDS, times, count * sizeof *times);
    return code;
}

static void tell(enum Event event, uint32_t value) { read(COUNTER, (void *)(uintptr_t)event, value); }

/* The first two totals tell what asking for one costs. */
static int counted_call(void **slots) {
    const uint64_t packets_before = dsp_packets();
    tell(TOTAL, 0);
    tell(TOTAL, 0);
    const int code = farm_harness_entry(slots);
    tell(TOTAL, 0);
    send(DSP_PACKETS, &(uint64_t){dsp_packets() - packets_before}, sizeof packets_before);
    return code;
}

/* Runs the first task, the last, and one in `request.calls` of the rest, at uneven steps that follow no row of tiles. */
static int sampled_loop(void *user_context, halide_task_t task, int min, int extent, uint8_t *closure) {
    static int depth;
    const int inner = extent - 2, sparsest = inner / FEWEST_SAMPLED > 1 ? inner / FEWEST_SAMPLED : 1;
    const int one_in = request.calls < sparsest ? request.calls : sparsest;
    const bool is_outermost = !depth++;
    int code = 0;
    tell(is_outermost ? LOOP : NESTED_LOOP, extent);
    for (int i = 0; i < extent && !code; i++) {
        int count = 1, index = i;
        if (is_outermost && i > 0 && i <= inner) {
            count = inner - i + 1 < one_in ? inner - i + 1 : one_in;
            index = i + (i * 2654435761u >> 16) % count, i += count - 1;
        }
        if (is_outermost) tell(TASK, count);
        code = halide_do_task(user_context, task, min + index, closure);
    }
    if (!--depth) tell(LOOP_ENDED, one_in > 1);
    return code;
}

static int traced_call(void) {
    halide_set_custom_do_par_for(sampled_loop);
    tell(CALLING, 0);
    const int code = farm_harness_entry(slots);
    tell(RETURNED, 0);
    return code;
}

static int copy_part(void *user_context, int index, uint8_t *closure) {
    const size_t start = (size_t)index * COPIED_AT_ONCE, left = arguments->sent.bytes - start;
    memcpy(arguments[1].placed + start, arguments[0].placed + start, left < COPIED_AT_ONCE ? left : COPIED_AT_ONCE);
    return (void)user_context, (void)closure, 0;
}

/* Copies one buffer to another, within the pipeline's GPU or else on its threads. */
static int copy(void **buffers) {
    halide_buffer_t *from = buffers[0], *to = buffers[1];
    if (!device) return halide_do_par_for(NULL, copy_part, 0, (arguments->sent.bytes - 1) / COPIED_AT_ONCE + 1, NULL);
    from->host = to->host = NULL;
    const int code = from->device ? 0 : device->device_malloc(NULL, from, device);
    return code ?: device->buffer_copy(NULL, from, device, to);
}

/* Makes one call for a query and otherwise two, and sends the buffers' shapes or the outputs after each. */
static int call_and_report(void) {
    const uint64_t calls_before = dsp_calls();
    int code = 0;
    for (int pass = 0; pass < (request.mode == QUERY ? 1 : 2) && !code; pass++) {
        const bool is_first_run = is_printing = request.mode == RUN && pass == 0;
        for (Argument *a = arguments; a < end; a++)
            if (a->pages) place(a, is_first_run);
        if (request.mode == COUNT) make_resident();
        halide_set_custom_malloc(is_first_run ? poisoned_malloc : NULL);
        if (is_first_run) poison_stack();
        code = time_batches(request.mode == COUNT ? counted_call : farm_harness_entry);
        code = code ?: for_each_output(halide_copy_to_host);
        halide_memoization_cache_cleanup();
        for (Argument *a = arguments; a < end; a++) {
            if (request.mode == QUERY && a->sent.role != SCALAR)
                send(BUFFER, a->buffer.dim, a->sent.dimensions * sizeof *a->buffer.dim);
            if (request.mode != QUERY && a->sent.role == OUTPUT) send(BUFFER, a->placed, a->sent.bytes);
        }
    }
    is_printing = false, halide_set_custom_malloc(NULL);
    send(DSP_CALLS, &(uint64_t){dsp_calls() - calls_before}, sizeof calls_before);
    free_arguments();
    return code;
}

/* Only a profiled library has these two. Each structure ends in its figures, from `seconds` on. */
WEAK const farm_profile_t *farm_profiles(void);
WEAK void halide_profiler_reset(void);
#define DESCRIBE(p) send_text(NAME, p->name), send(FIGURES, &p->seconds, (char *)(p + 1) - (char *)&p->seconds)

static void send_profile(void) {
    const farm_profile_t *profile = farm_profiles();
    DESCRIBE(profile);
    for (const farm_func_profile_t *f = profile->funcs; f < profile->funcs + profile->count; f++) DESCRIBE(f);
    halide_profiler_reset();
}

int farm_harness_main(void) {
    const int threads = halide_get_num_threads();
    halide_set_error_handler(on_error);
    halide_set_custom_print(on_print);
    while (receive(&request, sizeof request)) {
        int code = 0;
        /* A check never has just one thread, so that its parallel loops always go through the pool. */
        halide_set_num_threads(request.mode == RUN && threads < 2 ? 2 : threads);
        keep_dsp_memory(request.mode != RUN);
        if (request.mode <= HOLD) free_arguments(), receive_arguments();
        if (request.mode == HOLD) make_resident();
        if (request.mode < HOLD) code = call_and_report();
        if (request.mode == TIME) code = time_batches(farm_harness_entry);
        if (request.mode == COPY) code = time_batches(copy);
        if (request.mode == PROFILE) send_profile();
        if (request.mode == TRACE) code = traced_call();
        send(SERVED, (int[]){code, threads}, 2 * sizeof(int));
    }
    return 0;
}

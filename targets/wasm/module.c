/* What makes a pipeline and its runtime a whole module that calls nothing. With no console to write to, it keeps
   the error message and the printed text for the host to fetch. */
#include "bare_libc.h"

enum { PAGE = 65536, MOST_TEXT = 16 << 20 };

static void *more_memory(size_t *bytes) {
    const size_t pages = (*bytes + PAGE - 1) / PAGE, first = __builtin_wasm_memory_grow(0, pages);
    *bytes = pages * PAGE;
    return first == SIZE_MAX ? NULL : (void *)(first * PAGE);
}

typedef struct {
    char *text;
    size_t length, capacity;
} Log;

static Log errors, printed;
static Lock log_lock;

static void append(Log *log, const char *text, size_t bytes) {
    const size_t length = log->length + bytes;
    if (length >= log->capacity) {
        char *larger = length < MOST_TEXT ? malloc(2 * length + 1) : NULL;
        if (!larger) return;
        memcpy(larger, log->text, log->length);
        free(log->text);
        log->text = larger, log->capacity = 2 * length + 1;
    }
    memcpy(log->text + log->length, text, bytes);
    log->text[log->length = length] = 0;
}

static const char *take(Log *log) {
    const char *text = log->length ? log->text : "";
    log->length = 0;
    return text;
}

intptr_t write(int descriptor, const void *data, size_t bytes) {
    (void)descriptor;
    lock(&log_lock);
    append(&printed, data, bytes);
    unlock(&log_lock);
    return bytes;
}

void halide_error(void *user_context, const char *message) {
    (void)user_context;
    lock(&log_lock);
    errors.length = 0;
    append(&errors, message, strlen(message));
    unlock(&log_lock);
}

void abort(void) { __builtin_trap(); }

/* Each gives a C string, good until the next call of the pipeline, and forgets it. */
const char *farm_take_error(void) { return take(&errors); }
const char *farm_take_printed(void) { return take(&printed); }

#if HAS_THREADS
/* Only the host can start a thread. It starts them beforehand, and each waits in a seat for something to run. */
enum { SEATS = 255 };

static struct {
    int is_filled;
    void *(*function)(void *), *argument;
} seats[SEATS];

int pthread_create(uintptr_t *handle, const void *attributes, void *(*function)(void *), void *argument) {
    static int filled;
    (void)attributes;
    if ((*handle = FETCH(add, filled, 1)) >= SEATS) return 1;
    seats[*handle].function = function, seats[*handle].argument = argument;
    STORE(seats[*handle].is_filled, 1);
    wake(&seats[*handle].is_filled, 1);
    return 0;
}

void farm_serve(int seat) {
    while (!LOAD(seats[seat].is_filled)) wait_on(&seats[seat].is_filled, 0);
    seats[seat].function(seats[seat].argument);
}

/* The host gives the threads their stacks, and ends them. */
int pthread_attr_init(void *attributes) { return (void)attributes, 0; }
int pthread_attr_setstacksize(void *attributes, size_t bytes) { return (void)attributes, (void)bytes, 0; }
int pthread_attr_destroy(void *attributes) { return (void)attributes, 0; }
#endif

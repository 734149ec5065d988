/* What makes a pipeline and its runtime a whole module that imports nothing. With no console to write to, it keeps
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
    append(&printed, data, bytes);
    return bytes;
}

void halide_error(void *user_context, const char *message) {
    (void)user_context;
    errors.length = 0;
    append(&errors, message, strlen(message));
}

void abort(void) { __builtin_trap(); }

/* Each gives a C string, good until the next call of the pipeline, and forgets it. */
const char *farm_take_error(void) { return take(&errors); }
const char *farm_take_printed(void) { return take(&printed); }

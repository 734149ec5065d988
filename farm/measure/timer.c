/* Times a pipeline inside the process that loads it; loaded.py is the other end. The linker names the pipeline's argv
   entry point `farm_harness_entry`. */
#include "system.h"

int farm_harness_entry(void **);
int clock_gettime(int, long[2]);

enum { MONOTONIC = 1, COPIED_AT_ONCE = 1 << 16 };

char farm_timer_message[1024];

static void on_error(void *user_context, const char *text) {
    (void)user_context;
    const size_t length = strlen(text), most = sizeof farm_timer_message - 1;
    memset(farm_timer_message, 0, most);
    memcpy(farm_timer_message, text, length < most ? length : most);
}

static void on_print(void *user_context, const char *text) { (void)user_context, (void)text; }

void farm_timer_start(void) {
    halide_set_error_handler(on_error);
    halide_set_custom_print(on_print);
}

static int64_t now(void) {
    long time[2];
    clock_gettime(MONOTONIC, time);
    return time[0] * 1000000000ll + time[1];
}

/* Nanoseconds in all, or else the pipeline's error in `*code`. */
int64_t farm_time_calls(void **slots, int64_t calls, int *code) {
    const int64_t start = now();
    while (calls-- && !(*code = farm_harness_entry(slots))) {}
    return now() - start;
}

typedef struct {
    char *to, *from;
    size_t bytes;
} Copy;

static int copy_part(void *user_context, int index, uint8_t *closure) {
    (void)user_context;
    const Copy *copy = (const Copy *)closure;
    const size_t start = (size_t)index * COPIED_AT_ONCE, left = copy->bytes - start;
    memcpy(copy->to + start, copy->from + start, left < COPIED_AT_ONCE ? left : COPIED_AT_ONCE);
    return 0;
}

/* On the pipeline's own threads. */
int64_t farm_time_copies(char *to, char *from, size_t bytes, int64_t calls) {
    Copy copy = {to, from, bytes};
    const int64_t start = now();
    while (calls--) halide_do_par_for(NULL, copy_part, 0, (bytes + COPIED_AT_ONCE - 1) / COPIED_AT_ONCE, (void *)&copy);
    return now() - start;
}

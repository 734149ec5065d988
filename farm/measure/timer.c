/* Times a pipeline inside the process that loads it; loaded.py is the other end. The linker names the pipeline's argv
   entry point `farm_harness_entry`. */
#include "system.h"

#include "device.h"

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

/* Nanoseconds in all, or else the pipeline's error in `*code`. `outputs` ends with null. A GPU's work is waited for. */
int64_t farm_time_calls(void **slots, halide_buffer_t **outputs, int64_t calls, int *code) {
    const int64_t start = now();
    while (calls-- && !(*code = farm_harness_entry(slots))) {}
    while (*outputs && !*code) *code = halide_device_sync(NULL, *outputs++);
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

/* Within a GPU's memory. */
int64_t farm_time_device_copies(const struct halide_device_interface_t *device, int32_t words, int64_t calls,
                                int *code) {
    halide_dimension_t shape = {0, words, 1, 0};
    halide_buffer_t from = {.type = {halide_type_uint, 32, 1}, .dimensions = 1, .dim = &shape}, to = from;
    *code = device->device_malloc(NULL, &from, device) ?: device->device_malloc(NULL, &to, device);
    const int64_t start = now();
    while (calls-- && !*code) *code = device->buffer_copy(NULL, &from, device, &to);
    *code = *code ?: device->device_sync(NULL, &to);
    const int64_t taken = now() - start;
    halide_device_free(NULL, &from), halide_device_free(NULL, &to);
    return taken;
}

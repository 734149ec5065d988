/* Calls the pipeline `scale` in each way, and prints what came of it. */
#include "no_libc.h"

int scale(halide_buffer_t *src, float gain, halide_buffer_t *dst), scale_argv(void **);
const struct halide_filter_metadata_t *scale_metadata(void);

/* Each version multiplies by a letter of its own. */
static uint8_t ones[64], letters[65];

static void report(int code) {
    say(code == -1 ? "refused" : code ? "failed" : letters[63] ? (char *)letters + 63 : "answered");
    letters[63] = 0;
}

__attribute__((used)) void begin(char **stack) {
    environment = stack + (intptr_t)stack[0] + 2;
    if ((intptr_t)stack[0] == 1) halide_set_error_handler(on_error);
    static halide_dimension_t shape = {0, 64, 1, 0}, asked;
    static halide_buffer_t src = {.host = ones, .type = {halide_type_uint, 8, 1}, .dimensions = 1, .dim = &shape};
    static halide_buffer_t dst = {.host = letters, .type = {halide_type_uint, 8, 1}, .dimensions = 1, .dim = &shape};
    static halide_buffer_t query = {.type = {halide_type_uint, 8, 1}, .dimensions = 1, .dim = &asked};
    static float gain = 1;
    memset(ones, 1, sizeof ones);
    say(scale_metadata()->name);
    report(scale_argv((void *[]){&src, &gain, &dst}));
    report(scale(&src, gain, &dst));
    report(scale(&query, gain, &dst));
    trap(0, 0, 0, EXIT);
}

/* Calls two pipelines, with no C library of its own. Its exit status says which step went wrong. */
#include "first.h"
#include "second.h"

__declspec(dllimport) void ExitProcess(unsigned);

static int errors;
static void on_error(void *context, const char *message) { (void)context, (void)message, errors++; }

void start(void) {
    static uint8_t src[40][65];
    static int32_t dst[40][64];
    halide_dimension_t from[] = {{0, 65, 1, 0}, {0, 40, 65, 0}}, to[] = {{0, 64, 1, 0}, {0, 40, 64, 0}};
    halide_buffer_t in = {.host = *src, .type = {halide_type_uint, 8, 1}, .dimensions = 2, .dim = from};
    halide_buffer_t out = {.host = (uint8_t *)dst, .type = {halide_type_int, 32, 1}, .dimensions = 2, .dim = to};
    src[35][7] = 200, src[35][8] = 100;
    halide_set_num_threads(3);
    if (first(&in, -3, false, &out) || dst[35][7] != -900) ExitProcess(1);
    if (second(&in, 2, true, &out) || dst[35][7] != -600) ExitProcess(2);
    halide_set_error_handler(on_error);
    if (first(&in, 10, false, &out) != halide_error_code_param_too_large || errors != 1) ExitProcess(3);
    halide_shutdown_thread_pool();
    ExitProcess(42);
}

/* Both pipelines double a two-dimensional int32 buffer. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>

#include "on_cpu.h"
#include "on_gpu.h"

#define BUFFER(memory, shape) \
    {.host = (uint8_t *)memory, .type = {halide_type_int, 32, 1}, .dimensions = 2, .dim = shape}

static halide_dimension_t whole[] = {{0, 10, 1, 0}, {0, 6, 10, 0}}, inner[] = {{2, 5, 1, 0}, {1, 3, 10, 0}};
static int errors;

static void count_error(void *context, const char *message) { errors++; }

static void *call_often(void *seed) {
    for (int turn = 0; turn < 20; turn++) {
        int given[60] = {[59] = (intptr_t)seed + turn}, result[60];
        halide_buffer_t in = BUFFER(given, whole), out = BUFFER(result, whole);
        assert(!on_gpu(&in, &out) && !halide_copy_to_host(NULL, &out) && result[59] == 2 * given[59]);
        assert(!halide_device_free(NULL, &in) && !halide_device_free(NULL, &out));
    }
    return NULL;
}

int main(void) {
    int given[60], result[60] = {0}, copy[60] = {0};
    for (int i = 0; i < 60; i++) given[i] = i;
    halide_buffer_t in = BUFFER(given, whole), out = BUFFER(result, whole), last = BUFFER(copy, whole);
    halide_set_error_handler(count_error);

    assert(!on_gpu(&in, &out) && out.flags == halide_buffer_flag_device_dirty && !result[7]);
    assert(on_cpu(&out, &last) == halide_error_code_device_dirty_with_no_device_support && errors == 1);
    assert(!halide_device_sync(NULL, &out) && !halide_copy_to_host(NULL, &out) && !out.flags && result[7] == 14);

    /* A buffer with no host memory, and a crop that changes only its own part of it. */
    halide_buffer_t middle = BUFFER(NULL, whole), part = BUFFER(NULL, inner);
    assert(!halide_buffer_copy(NULL, &in, INTERFACE(), &middle) && !halide_device_crop(NULL, &middle, &part));
    assert(!on_gpu(&out, &part) && !halide_device_release_crop(NULL, &part));
    assert(!halide_buffer_copy(NULL, &middle, NULL, &last));
    for (int i = 0; i < 60; i++) assert(copy[i] == (i % 10 >= 2 && i % 10 < 7 && i >= 10 && i < 40 ? 4 * i : i));
    assert(halide_copy_to_host(NULL, &middle) == halide_error_code_host_is_null && errors == 2);

    halide_buffer_t *held[] = {&in, &out, &middle};
    for (int i = 0; i < 3; i++) assert(!halide_device_free(NULL, held[i]) && !held[i]->device);
    halide_device_release(NULL, INTERFACE());

    pthread_t threads[3];
    for (intptr_t i = 0; i < 3; i++) pthread_create(&threads[i], NULL, call_often, (void *)(100 * i));
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    assert(!halide_reuse_device_allocations(NULL, false) && errors == 2);
    puts("done");
}

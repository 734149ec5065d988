/* The harness, with an imitation of QuRT. It aborts if a task runs on a thread that holds no HVX unit, or if the caller
   still holds one after the call. */
#define farm_harness_entry checked_entry
#include "bare_linux.c"
#undef farm_harness_entry
#include "qurt_calls.h"

int farm_harness_entry(void **);

static int checked_task(void *user_context, halide_task_t task, int index, uint8_t *closure) {
    if (!own_unit()) abort();
    return task(user_context, index, closure);
}

int checked_entry(void **slots) {
    const bool is_counted = !memcmp(getenv("HL_NUM_THREADS"), "1", 2);
    halide_set_custom_do_task(is_counted ? NULL : checked_task);
    /* With more threads than units, they must take turns. */
    halide_set_num_threads(is_counted ? 1 : UNITS + 1);
    const int code = farm_harness_entry(slots);
    if (own_unit()) abort();
    return code;
}

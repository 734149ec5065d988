/* The sampling profiler, in libraries whose target has `profile` or `profile_by_timer`. */
#ifndef FARM_PROFILER_H
#define FARM_PROFILER_H

#ifdef __cplusplus
extern "C" {
#endif

typedef struct farm_func_profile_t {
    const char *name;
    double seconds, share; /* of one run; the share is from 0 to 1 */
    double threads;        /* at work, on average, while it was computed */
    uint64_t heap_allocations, heap_bytes, heap_peak, stack_peak;
} farm_func_profile_t;

typedef struct farm_profile_t {
    struct farm_profile_t *next;
    const char *name;
    farm_func_profile_t *funcs; /* the first is the overhead: whatever lies outside every Func */
    int32_t count, by_timer;
    double seconds, threads; /* in all, and on average */
    uint64_t runs, samples, heap_allocations, heap_peak;
} farm_profile_t;

/* Each pipeline that has run, with its figures brought up to date. The list lasts as long as the process. */
const farm_profile_t *farm_profiles(void);

/* Gives halide_print a line at a time. Whatever has not been reset is reported at exit. */
void halide_profiler_report(void *user_context);
void halide_profiler_reset(void);
void halide_profiler_shutdown(void); /* reports and resets */

/* Report and reset each pipeline as it returns, as the JIT does. */
void farm_profiler_report_each_run(int wanted);

#ifdef __cplusplus
}
#endif

#endif

/* Halide's calls for a Hexagon DSP, none of which a program needs: a buffer with no memory on the DSP is copied there
   and back within each call. One whose `host` is null when it is given to halide_device_malloc gets memory that both
   processors reach, and is never copied. */
#ifndef FARM_DSP_H
#define FARM_DSP_H

#ifdef __cplusplus
extern "C" {
#endif

#ifndef HALIDE_HALIDERUNTIMEHEXAGONHOST_H
#define HALIDE_HALIDERUNTIMEHEXAGONHOST_H
#define HALIDE_RUNTIME_HEXAGON

const struct halide_device_interface_t *halide_hexagon_device_interface(void);
bool halide_is_hexagon_available(void *user_context);
int halide_hexagon_device_release(void *user_context); /* ends the session; buffers keep their memory */

/* For memory that stays yours, such as that of rpcmem_alloc. `address` is that of the element at the mins. */
int halide_hexagon_wrap_device_handle(void *user_context, halide_buffer_t *buffer, void *address, uint64_t bytes);
int halide_hexagon_detach_device_handle(void *user_context, halide_buffer_t *buffer);
void *halide_hexagon_get_device_handle(void *user_context, halide_buffer_t *buffer);
uint64_t halide_hexagon_get_device_size(void *user_context, halide_buffer_t *buffer);

/* Between these the DSP does not sleep deeply. They nest. */
int halide_hexagon_power_hvx_on(void *user_context);
int halide_hexagon_power_hvx_off(void *user_context);
void halide_hexagon_power_hvx_off_as_destructor(void *user_context, void *unused);

typedef enum halide_hexagon_power_mode_t {
    halide_hexagon_power_low = 0,
    halide_hexagon_power_nominal = 1, /* until another is set */
    halide_hexagon_power_turbo = 2,
    halide_hexagon_power_default = 3, /* no vote */
    halide_hexagon_power_low_plus = 4,
    halide_hexagon_power_low_2 = 5,
    halide_hexagon_power_nominal_plus = 6
} halide_hexagon_power_mode_t;

typedef struct {
    bool set_mips;
    unsigned int mipsPerThread, mipsTotal;
    bool set_bus_bw;
    unsigned int bwMegabytesPerSec;
    unsigned short busbwUsagePercentage;
    bool set_latency;
    int latency; /* of waking, in microseconds */
} halide_hexagon_power_t;

int halide_hexagon_set_performance_mode(void *user_context, halide_hexagon_power_mode_t mode);
int halide_hexagon_set_performance(void *user_context, halide_hexagon_power_t *wanted); /* any rate means turbo */
int halide_hexagon_set_thread_priority(void *user_context, int priority); /* 1 to 255, before the first call */

#endif

/* Totals since the program started. */
typedef struct {
    uint64_t libraries_opened, calls_run, bytes_copied_in, bytes_copied_out;
} farm_dsp_totals_t;

farm_dsp_totals_t farm_dsp_totals(void);

#ifdef __cplusplus
}
#endif

#endif

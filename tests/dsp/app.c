/* An app on glibc, whose libcdsprpc.so is the stand-in. It takes each of its words as a step, and prints a line for each
   call: the code, whether the pixels are right, and what has been opened, run and copied since the last line. */
int printf(const char *, ...);
int strcmp(const char *, const char *);
void *memset(void *, int, size_t), *memcpy(void *, const void *, size_t);

enum { WIDTH = 200, HEIGHT = 10, GAIN = 3 };
static uint8_t plain[2][WIDTH * HEIGHT], original[WIDTH * HEIGHT];
static halide_dimension_t shape[] = {{0, WIDTH, 1, 0}, {0, HEIGHT, WIDTH, 0}};
static halide_buffer_t src, dst;

static void on_error(void *context, const char *text) { (void)context, printf("said %s\n", text); }

static int sum(int x, int y) {
    const uint8_t *row = original + WIDTH * (y < HEIGHT ? y : HEIGHT - 1);
    return row[x] + row[x + 1 < WIDTH ? x + 1 : x];
}

static void fill(void) {
    static unsigned seed;
    for (int i = 0; i < WIDTH * HEIGHT; i++) src.host[i] = original[i] = (seed = seed * 1103515245 + 12345) >> 16;
}

static void report(int code, const uint8_t *pixels) {
    static farm_dsp_totals_t before;
    bool is_right = true;
    for (int i = 0; i < WIDTH * HEIGHT; i++) {
        const int total = sum(i % WIDTH, i / WIDTH) + sum(i % WIDTH, i / WIDTH + 1) * GAIN;
        is_right &= pixels[i] == (uint8_t)(total ^ total >> 8);
    }
    const farm_dsp_totals_t now = farm_dsp_totals();
    printf("code %d, %s, opened %d, ran %d, copied %d in and %d out\n", code, is_right ? "right" : "wrong",
           (int)(now.libraries_opened - before.libraries_opened), (int)(now.calls_run - before.calls_run),
           (int)(now.bytes_copied_in - before.bytes_copied_in), (int)(now.bytes_copied_out - before.bytes_copied_out));
    before = now;
}

int main(int count, char **words, char **environment) {
    const struct halide_device_interface_t *dsp = halide_hexagon_device_interface();
    halide_set_error_handler(on_error);
    src = dst = (halide_buffer_t){.type = {halide_type_uint, 8, 1}, .dimensions = 2, .dim = shape};
    src.host = plain[0], dst.host = plain[1];
    fill();
#define STEP(name) if (!strcmp(words[i], name))
    for (int i = 1; i < count; i++) {
        STEP("shared") src.host = dst.host = NULL, halide_device_malloc(NULL, &src, dsp), halide_device_malloc(NULL, &dst, dsp), fill();
        STEP("resident") halide_copy_to_device(NULL, &src, dsp), halide_device_malloc(NULL, &dst, dsp);
        STEP("wrapped") halide_hexagon_wrap_device_handle(NULL, &dst, dst.host, sizeof *plain);
        STEP("change") fill(), src.flags |= halide_buffer_flag_host_dirty;
        STEP("refill") fill();
        STEP("call") report(chain(&src, GAIN, &dst), dst.host);
        STEP("other") memset(dst.host, 0, sizeof *plain), report(other(&src, GAIN, &dst), dst.host);
        STEP("in_place") report(chain(&src, GAIN, &src), src.host);
        STEP("fetch") report(halide_copy_to_host(NULL, &dst) ?: halide_device_sync(NULL, &dst), dst.host);
        STEP("free") halide_device_free(NULL, &src), halide_device_free(NULL, &dst), printf("host %d\n", !!src.host);
        STEP("release") halide_hexagon_device_release(NULL);
        STEP("turbo") halide_hexagon_set_performance_mode(NULL, halide_hexagon_power_turbo);
        STEP("ask") printf("available %d\n", halide_is_hexagon_available(NULL));
    }
    return (void)environment, 0;
}

/* Calls the pipeline `scale` while the thread's SVE vector length changes. Each character of the argument is a step:

   1, 2, 4   set the length, in units of 128 bits     .   call, and print the letter of the version that ran
   t         run tasks at 384 bits from now on        ?   ask for the features in the next two arguments
   h         install a hook that accepts everything   =   print the length */
#include "no_libc.h"

int scale(halide_buffer_t *src, halide_buffer_t *dst), halide_can_use_target_features(int, const uint64_t *);
void *halide_set_custom_can_use_target_features(int (*)(int, const uint64_t *));

enum { PRCTL = 167, SET = 50, GET = 51, WIDTH = 100, ROWS = 2 };
static long length(void) { return syscall(PRCTL, (long)GET, 0L) & 0xffff; }
static void set_length(long bytes) { syscall(PRCTL, (long)SET, bytes); }
static int accept(int count, const uint64_t *features) { return (void)count, (void)features, 1; }
static long task_bytes;

/* As a pool would whose threads were started at another length. */
int halide_do_par_for(void *user_context, halide_task_t task, int min, int extent, uint8_t *closure) {
    const long own = task_bytes ? length() : 0;
    int error = 0;
    if (task_bytes) set_length(task_bytes);
    for (int i = min; i < min + extent; i++) error |= task(user_context, i, closure);
    if (task_bytes) error |= length() != task_bytes, set_length(own);
    return error;
}

static void call(void) {
    static uint8_t ones[ROWS * WIDTH], letters[ROWS * WIDTH + 64];
    static halide_dimension_t shape[] = {{0, WIDTH, 1, 0}, {0, ROWS, WIDTH, 0}};
    static halide_buffer_t src = {.host = ones, .type = {halide_type_uint, 8, 1}, .dimensions = 2, .dim = shape};
    static halide_buffer_t dst = {.host = letters, .type = {halide_type_uint, 8, 1}, .dimensions = 2, .dim = shape};
    memset(ones, 1, sizeof ones), memset(letters, 0, sizeof letters);
    const int code = scale(&src, &dst);
    int right = 0;
    for (int i = 0; i < (int)sizeof letters; i++) right += letters[i] == (i < ROWS * WIDTH ? letters[0] : 0);
    say(code == -1 ? "refused" : code || right < (int)sizeof letters ? "wrong" : (char[]){letters[0], 0});
}

static uint64_t number(const char *text) {
    uint64_t value = 0;
    while (*text) value = 10 * value + *text++ - '0';
    return value;
}

__attribute__((used)) void begin(char **stack) {
    environment = stack + (intptr_t)stack[0] + 2;
    halide_set_error_handler(on_error);
    for (const char *step = stack[2]; *step; step++)
        if (*step == '.') call();
        else if (*step == 't') task_bytes = 48;
        else if (*step == 'h') halide_set_custom_can_use_target_features(accept);
        else if (*step == '=') say((char[]){'0' + length() / 16, 0});
        else if (*step != '?') set_length(16 * (*step - '0'));
        else say(halide_can_use_target_features(2, (uint64_t[]){number(stack[3]), number(stack[4])}) ? "yes" : "no");
    trap(0, 0, 0, EXIT);
}

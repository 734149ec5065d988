/* The harness as a program for a system's own C library: glibc, musl, Android's or Apple's. */
#include "harness.c"
#include "start.h"

#ifdef __APPLE__
void (*signal(int, void (*)(int)))(int);
_Noreturn void _exit(int);

/* Apple's libraries have no profiler, and their linker leaves nothing undefined. */
const farm_profile_t *farm_profiles(void) { return NULL; }
void halide_profiler_reset(void) {}

/* There a guard page raises SIGBUS. This ends as a shell would report SIGSEGV. */
static void on_guard_page(int number) { (void)number, _exit(128 + 11); }
#endif

int main(int count, char **words, char **environment) {
    (void)count, (void)words, (void)environment;
#ifdef __APPLE__
    signal(10, on_guard_page);
#endif
    return farm_harness_main();
}

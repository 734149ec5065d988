/* The runtime's test of an arm64 processor, on any machine. The environment stands in for the kernel. */
#include "system.h"

#include "text.c"
#include "messages.c"
#include "features.c"

int printf(const char *, ...);
unsigned long long strtoull(const char *, char **, int);

static uint64_t number(const char *name) { return strtoull(getenv(name) ?: "0", NULL, 0); }
unsigned long getauxval(unsigned long key) { return number(key == 16 ? "HWCAP" : key == 26 ? "HWCAP2" : ""); }

long syscall(long call, ...) {
    if (call != 160) return -1;
    __builtin_va_list list;
    __builtin_va_start(list, call);
    char(*fields)[65] = __builtin_va_arg(list, void *);
    memcpy(fields[2], getenv("RELEASE"), strlen(getenv("RELEASE")) + 1);
    return 0;
}

int sysctlbyname(const char *name, void *value, size_t *bytes, void *unused, size_t none) {
    return getenv(name) && *bytes == 4 ? *(uint32_t *)value = number(name), 0 : -1;
}

void syslog(int priority, const char *format, ...) {}
static void ignore(void *user_context, const char *message) {}

/* Each argument is the number of a version's one feature. */
int main(int count, char **arguments) {
    uint64_t versions[8][2] = {{0}};
    for (int i = 1; i < count; i++) versions[i - 1][1] = 1ull << (strtoull(arguments[i], NULL, 10) - 64);
    halide_set_error_handler(ignore);
    return printf("%d", farm_choose_version(NULL, "name", "target", count - 1, versions)) < 0;
}

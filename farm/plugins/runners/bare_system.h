/* A whole program for Linux, with just the C library that the harness and the runtime call. A real one would take a
   minute to build for each target. */
#pragma once
#include "bare_libc.h"

int farm_harness_main(void); /* the includer's */

#if defined(__x86_64__)
enum { READ = 0, WRITE = 1, MPROTECT = 10, MUNMAP = 11, YIELD = 24, MADVISE = 28, AFFINITY = 204, CLOCK = 228, EXIT = 231 };
#elif defined(__arm__)
enum { READ = 3, WRITE = 4, MPROTECT = 125, MUNMAP = 91, YIELD = 158, MADVISE = 220, AFFINITY = 242, CLOCK = 263, EXIT = 248 };
#else
enum { READ = 63, WRITE = 64, MPROTECT = 226, MUNMAP = 215, YIELD = 124, MADVISE = 233, AFFINITY = 123, CLOCK = 113, EXIT = 94 };
#endif

/* _start passes the first stack pointer to `farm_begin`. `trap` makes a system call. `spawn` is clone: the new thread finds a
   function and its argument at the top of its stack. For other processors, the runner supplies all three. */
long trap(long, long, long, long, long, long, long number);
long spawn(long flags, void *stack);
__asm__(".text\n.p2align 4\n.globl _start, trap, spawn\n"
#if defined(__x86_64__)
        "_start: mov %rsp, %rdi\n and $-16, %rsp\n call farm_begin\n"
        "trap: mov %rcx, %r10\n mov 8(%rsp), %rax\n syscall\n ret\n"
        "spawn: mov $56, %eax\n syscall\n test %rax, %rax\n jz 1f\n ret\n"
        "1: pop %rax\n pop %rdi\n call *%rax\n mov $60, %eax\n syscall\n"
#elif defined(__aarch64__)
        "_start: mov x0, sp\n bl farm_begin\n"
        "trap: mov x8, x6\n svc 0\n ret\n"
        "spawn: mov x8, 220\n svc 0\n cbz x0, 1f\n ret\n"
        "1: ldp x1, x0, [sp]\n blr x1\n mov x8, 93\n svc 0\n"
#elif defined(__arm__)
        "_start: mov r0, sp\n bl farm_begin\n"
        "trap: mov ip, sp\n push {r4, r5, r7, lr}\n ldm ip, {r4, r5, r7}\n svc 0\n pop {r4, r5, r7, pc}\n"
        "spawn: push {r7, lr}\n mov r7, #120\n svc 0\n cmp r0, #0\n popne {r7, pc}\n"
        "ldr r1, [sp]\n ldr r0, [sp, #4]\n blx r1\n mov r7, #1\n svc 0\n"
#elif defined(__hexagon__)
        "_start: r0 = r29\n r29 = and(r29, #-16)\n call farm_begin\n"
        "trap: r6 = memw(r29+#0)\n trap0(#1)\n jumpr r31\n"
        "spawn: r6 = #220\n trap0(#1)\n p0 = cmp.eq(r0, #0)\n if (!p0) jumpr r31\n"
        "r1 = memw(r29+#0)\n r0 = memw(r29+#4)\n callr r1\n r6 = #93\n trap0(#1)\n"
#endif
);

static long call(long number, long a, long b, long c) { return trap(a, b, c, 0, 0, 0, number); }

long syscall(long number, ...) {
    long a[6] = {0};
    __builtin_va_list list;
    __builtin_va_start(list, number);
    for (int i = 0; i < (number == SYS_futex ? 4 : 6); i++) a[i] = __builtin_va_arg(list, long);
    __builtin_va_end(list);
    const long result = trap(a[0], a[1], a[2], a[3], a[4], a[5], number);
    return result < 0 && result > -4096 ? -1 : result;
}

intptr_t read(int file, void *data, size_t bytes) { return call(READ, file, (long)data, bytes); }
intptr_t write(int file, const void *data, size_t bytes) { return call(WRITE, file, (long)data, bytes); }
int mprotect(void *pages, size_t bytes, int access) { return call(MPROTECT, (long)pages, bytes, access); }
int munmap(void *pages, size_t bytes) { return call(MUNMAP, (long)pages, bytes, 0); }
int madvise(void *pages, size_t bytes, int advice) { return call(MADVISE, (long)pages, bytes, advice); }
int sched_yield(void) { return call(YIELD, 0, 0, 0); }
int sched_getaffinity(int thread, size_t bytes, void *cores) { return call(AFFINITY, thread, bytes, (long)cores); }
int clock_gettime(int clock, long time[2]) { return call(CLOCK, clock, (long)time, 0); }

int usleep(unsigned microseconds) {
    int never_changed = 0;
    return syscall(SYS_futex, &never_changed, 128L, 0L, (long[]){0, microseconds * 1000L}), 0;
}

/* It never forks, opens no files and takes no signals. */
void (*signal(int number, void (*handler)(int)))(int) { return (void)number, (void)handler, (void (*)(int))-1; }
int setitimer(int timer, const long times[4], long before[4]) { return (void)timer, (void)times, (void)before, -1; }
void syslog(int priority, const char *format, ...) { (void)priority, (void)format; }
int getpid(void) { return 1; }
void *fopen(const char *path, const char *mode) { return (void)path, (void)mode, NULL; }
int fileno(void *file) { return (void)file, -1; }

/* A multiple of every page size in use. */
int getpagesize(void) { return 65536; }

void abort(void) {
    for (;;) call(EXIT, 134, 0, 0);
}

static void *more_memory(size_t *bytes) { return map_pages(*bytes = (*bytes + 0xfffff) & ~0xfffff); }

static char **environment;

typedef struct Setting {
    struct Setting *earlier;
    char name_and_value[];
} Setting;

static Setting *settings;

int setenv(const char *name, const char *value, int replaces) {
    Setting *setting = replaces ? malloc(sizeof *setting + strlen(name) + strlen(value) + 2) : NULL;
    if (!setting) return -1;
    append_text(append_text(setting->name_and_value, name) + 1, value);
    setting->earlier = settings;
    return settings = setting, 0;
}

char *getenv(const char *name) {
    const size_t length = strlen(name);
    for (Setting *each = settings; each; each = each->earlier)
        if (!memcmp(each->name_and_value, name, length + 1)) return each->name_and_value + length + 1;
    for (char **entry = environment; *entry; entry++)
        if (strlen(*entry) > length && !memcmp(*entry, name, length) && (*entry)[length] == '=')
            return *entry + length + 1;
    return NULL;
}

unsigned long getauxval(unsigned long key) {
    char **end = environment;
    while (*end) end++;
    for (const unsigned long *pair = (void *)(end + 1); pair[0]; pair += 2)
        if (pair[0] == key) return pair[1];
    return 0;
}

/* An attributes object is just the stack size. */
int pthread_attr_init(void *attributes) { return pthread_attr_setstacksize(attributes, 1 << 20); }
int pthread_attr_setstacksize(void *attributes, size_t bytes) { return *(size_t *)attributes = bytes, 0; }
int pthread_attr_destroy(void *attributes) { return (void)attributes, 0; }

static long spawn_on(char *stack_end, void *function, void *argument) {
    const long share_everything = 0x50f00;
    void **top = (void **)(stack_end - 16);
    top[0] = function, top[1] = argument;
    return spawn(share_everything, top);
}

/* Gives its end. */
static char *guarded_stack(size_t bytes) {
    const size_t guard = 1 << 20;
    char *stack = map_pages(guard + bytes);
    if (!stack) abort();
    mprotect(stack, guard, 0);
    return stack + guard + bytes;
}

int pthread_create(uintptr_t *handle, const void *attributes, void *(*function)(void *), void *argument) {
    return (long)(*handle = spawn_on(guarded_stack(*(const size_t *)attributes), function, argument)) < 0;
}

/* It ends without running destructors, which alone join threads. */
int pthread_join(uintptr_t handle, void **result) { return (void)handle, (void)result, -1; }

__attribute__((used)) void farm_begin(char **stack) {
    environment = stack + (intptr_t)stack[0] + 2;
    call(EXIT, farm_harness_main(), 0, 0);
}

/* Start-up code and a C library, for a program that runs on any processor that qemu has. It starts at `begin`. */
#include "abi.h"

#if defined(__x86_64__)
enum { WRITE = 1, EXIT = 231 };
#elif defined(__arm__)
enum { WRITE = 4, EXIT = 248 };
#else
enum { WRITE = 64, EXIT = 94 };
#endif

long trap(long, long, long, long number);
__asm__(".text\n.globl _start\n"
#if defined(__x86_64__)
        "_start: mov %rsp, %rdi\n and $-16, %rsp\n call begin\n"
        "trap: mov %rcx, %rax\n syscall\n ret\n"
#elif defined(__aarch64__)
        "_start: mov x0, sp\n bl begin\n"
        "trap: mov x8, x3\n svc 0\n ret\n"
#else
        "_start: mov r0, sp\n bl begin\n"
        "trap: push {r7, lr}\n mov r7, r3\n svc 0\n pop {r7, pc}\n"
#endif
);

static char **environment;

unsigned long getauxval(unsigned long key) {
    char **end = environment;
    while (*end) end++;
    for (const unsigned long *pair = (void *)(end + 1); pair[0]; pair += 2)
        if (pair[0] == key) return pair[1];
    return 0;
}

long syscall(long number, ...) {
    __builtin_va_list list;
    __builtin_va_start(list, number);
    const long first = __builtin_va_arg(list, long), second = __builtin_va_arg(list, long);
    return trap(first, second, 0, number);
}

intptr_t write(int file, const void *data, size_t bytes) { return trap(file, (long)data, bytes, WRITE); }

size_t strlen(const char *text) {
    size_t length = 0;
    while (text[length]) length++;
    return length;
}

void *memset(void *to, int value, size_t bytes) {
    while (bytes--) ((char *)to)[bytes] = value;
    return to;
}

void abort(void) {
    for (;;) trap(134, 0, 0, EXIT);
}

static void say(const char *text) { write(1, text, strlen(text)), write(1, "\n", 1); }
static void on_error(void *user_context, const char *text) { (void)user_context, say(text); }

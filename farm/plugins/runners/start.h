/* Starts `main` through the system's own C library, whose start-up files farm does not have. */
#pragma once

int main(int, char **, char **);

#ifndef __APPLE__
int __libc_start_main(typeof(main), int, char **, void *, void *, void *, void *);
int __libc_init(void *, void *, typeof(main), void *);

__attribute__((used)) static void begin(long *stack) {
#ifdef __ANDROID__
    static void *no_constructors[8];
    __libc_init(stack, 0, main, no_constructors);
#else
    __libc_start_main(main, *stack, (char **)stack + 1, 0, 0, 0, stack);
#endif
}

__asm__(".text\n.p2align 2\n.globl _start\n_start:"
#if defined(__x86_64__)
        "xor %ebp, %ebp\n mov %rsp, %rdi\n and $-16, %rsp\n call begin\n"
#elif defined(__aarch64__)
        "mov x29, 0\n mov x0, sp\n bl begin\n"
#else
        "mov fp, #0\n mov r0, sp\n bl begin\n"
#endif
);
#endif

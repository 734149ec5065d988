/* Linux, with glibc, musl or Android's C library. */
#pragma once
#include "on_posix.h"

int sched_getaffinity(int, size_t, void *);
int madvise(void *, size_t, int);
long syscall(long, ...);

#if defined(__x86_64__)
enum { SYS_futex = 202, SYS_mmap = 9 };
#elif defined(__arm__)
enum { SYS_futex = 240, SYS_mmap = 192 };
#else
enum { SYS_futex = 98, SYS_mmap = 222 };
#endif

static inline int usable_cores(void) {
    unsigned long cores[4096 / (8 * sizeof(long))] = {0};
    sched_getaffinity(0, sizeof cores, cores);
    int count = 0;
    for (size_t i = 0; i < sizeof cores / sizeof *cores; i++) count += __builtin_popcountl(cores[i]);
    return count;
}

/* By number, because glibc and musl disagree on the type of mmap's last argument. Null on failure. */
static inline void *map_pages(size_t bytes) {
    const long readable_and_writable = 3, private_and_anonymous = 0x22;
    long address = syscall(SYS_mmap, 0L, bytes, readable_and_writable, private_and_anonymous, -1L, 0L);
    return address == -1 ? NULL : (void *)address;
}

static inline void prefer_huge_pages(void *start, size_t bytes) {
    const int huge_pages = 14;
    madvise(start, bytes, huge_pages);
}

static inline void sleep_while(int *word, int value) { syscall(SYS_futex, word, 128L, (long)value, 0L); }
static inline void wake(int *word, int count) { syscall(SYS_futex, word, 129L, (long)count, 0L); }

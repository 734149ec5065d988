/* Linux, with glibc, musl or Android's C library. */
#pragma once
#include "on_posix.h"

int sched_getaffinity(int, size_t, void *);
int madvise(void *, size_t, int);
long syscall(long, ...);

#if defined(__x86_64__)
enum { SYS_futex = 202, SYS_mmap = 9, SYS_openat = 257, SYS_read = 0, SYS_close = 3 };
#elif defined(__arm__)
enum { SYS_futex = 240, SYS_mmap = 192, SYS_openat = 322, SYS_read = 3, SYS_close = 6 };
#else
enum { SYS_futex = 98, SYS_mmap = 222, SYS_openat = 56, SYS_read = 63, SYS_close = 57 };
#endif

/* Gives `text`, which is empty if the file cannot be read. */
static inline char *read_text(const char *path, char *text, long size) {
    const long current_folder = -100, close_on_exec = 02000000;
    const long file = syscall(SYS_openat, current_folder, path, close_on_exec, 0L);
    const long bytes = file < 0 ? 0 : syscall(SYS_read, file, text, size - 1, 0L);
    if (file >= 0) syscall(SYS_close, file, 0L, 0L, 0L);
    text[bytes < 0 ? 0 : bytes] = 0;
    return text;
}

static inline char *append_text(char *end, const char *text) {
    while ((*end = *text++)) end++;
    return end;
}

/* The number that is word `skipped` of a file in the folder from `path` to `end`. It is 0 for `max` and -1. */
static inline unsigned long number_in(char *path, char *end, const char *name, int skipped) {
    char text[48];
    append_text(end, name);
    const char *next = read_text(path, text, sizeof text);
    while (skipped && *next) skipped -= *next++ == ' ';
    unsigned long number = 0;
    while (*next >= '0' && *next <= '9') number = number * 10 + *next++ - '0';
    return number;
}

/* A container's quota, of our control group or one above it. Threads that exceed it are all stopped in turns. */
static inline int within_quota(int cores) {
    char groups[2048], path[sizeof groups + 48];
    for (char *line = read_text("/proc/self/cgroup", groups, sizeof groups); *line;) {
        while (*line && *line++ != ':') {}
        const bool is_version_2 = *line == ':';
        bool has_quota = is_version_2;
        for (; *line && *line != ':'; line++)
            has_quota |= line[0] == 'c' && line[1] == 'p' && line[2] == 'u' && (line[3] == ',' || line[3] == ':');
        char *const root = append_text(path, is_version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu"), *end = root;
        for (line += *line != 0; *line && *line != '\n';) *end++ = *line++;
        while (has_quota) {
            const unsigned long quota = number_in(path, end, is_version_2 ? "/cpu.max" : "/cpu.cfs_quota_us", 0);
            const unsigned long period = number_in(path, end, is_version_2 ? "/cpu.max" : "/cpu.cfs_period_us", is_version_2);
            while (quota && cores > 1 && (uint64_t)cores * period > quota) cores--;
            for (has_quota = end > root; end > root && *--end != '/';) {}
        }
    }
    return cores;
}

static inline int usable_cores(void) {
    unsigned long cores[4096 / (8 * sizeof(long))] = {0};
    sched_getaffinity(0, sizeof cores, cores);
    int count = 0;
    for (size_t i = 0; i < sizeof cores / sizeof *cores; i++) count += __builtin_popcountl(cores[i]);
#ifndef __ANDROID__ /* where each attempt would be logged as a denial */
    count = within_quota(count);
#endif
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

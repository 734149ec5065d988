/* All that the runtime asks of the platform. Declared here, so that building it needs no system headers. */
#pragma once
#include "abi.h"

/* Any number of libraries may each bring the runtime, and a program may replace any part. */
#define WEAK __attribute__((weak))
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)
#define SWAP(place, value) __atomic_exchange_n(&(place), value, __ATOMIC_SEQ_CST)
#define REPLACE(place, expected, value) \
    __atomic_compare_exchange_n(&(place), &(expected), value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)
#define FETCH(operation, place, value) __atomic_fetch_##operation(&(place), value, __ATOMIC_SEQ_CST)

/* Defines the setter of a hook that starts as `initial`, to which a null pointer also returns it. */
#define HOOK(type, variable, setter, initial) \
    static type variable = initial;           \
    WEAK type setter(type replacement) { return SWAP(variable, replacement ? replacement : initial); }

void *malloc(size_t);
void free(void *);
void *memcpy(void *, const void *, size_t);
void *memset(void *, int, size_t);
int memcmp(const void *, const void *, size_t);
size_t strlen(const char *);
intptr_t write(int, const void *, size_t);
_Noreturn void abort(void);

typedef struct {
    int holder;
} Lock;

#ifdef __wasm__
#define HAS_THREADS 0
static inline bool lock(Lock *unused) { return (void)unused, true; }
static inline void unlock(Lock *unused) { (void)unused; }
#else
#define HAS_THREADS 1

char *getenv(const char *);
void *fopen(const char *, const char *);
int fileno(void *);
int fclose(void *);
int getpid(void);
int getpagesize(void);
int sched_yield(void);
int sched_getaffinity(int, size_t, void *);
int munmap(void *, size_t);
int madvise(void *, size_t, int);
long syscall(long, ...);
int pthread_attr_init(void *);
int pthread_attr_setstacksize(void *, size_t);
int pthread_attr_destroy(void *);
int pthread_create(uintptr_t *, const void *, void *(*)(void *), void *);
int pthread_join(uintptr_t, void **);

#if defined(__x86_64__)
enum { SYS_futex = 202, SYS_mmap = 9 };
#elif defined(__arm__)
enum { SYS_futex = 240, SYS_mmap = 192 };
#else
enum { SYS_futex = 98, SYS_mmap = 222 };
#endif

/* By number, because glibc and musl disagree on the type of mmap's last argument. Null on failure. */
static inline void *map_pages(size_t bytes) {
    const long readable_and_writable = 3, private_and_anonymous = 0x22;
    long address = syscall(SYS_mmap, 0L, bytes, readable_and_writable, private_and_anonymous, -1L, 0L);
    return address == -1 ? NULL : (void *)address;
}

static inline void sleep_while(int *word, int value) { syscall(SYS_futex, word, 128L, (long)value, 0L); }
static inline void wake(int *word, int count) { syscall(SYS_futex, word, 129L, (long)count, 0L); }

/* One turn of a busy wait. It yields now and then, in case the thread that we wait for needs this core. */
static inline void relax(unsigned turn) {
    if (turn % 256 == 255) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__) || defined(__arm__)
    __asm__ volatile("isb");
#endif
}

/* For short sections. The lock holds a process id, so a forked child can tell that the holder no longer exists:
   it then takes over and gets false, meaning that the guarded data may be half changed. */
static inline bool lock(Lock *self) {
    int process = getpid();
    for (unsigned turn = 0;; turn++) {
        int holder = LOAD(self->holder);
        if (holder != process && REPLACE(self->holder, holder, process)) return holder == 0;
        relax(turn);
    }
}

static inline void unlock(Lock *self) { __atomic_store_n(&self->holder, 0, __ATOMIC_RELEASE); }
#endif

static inline void write_all(int descriptor, const void *data, size_t bytes) {
    for (intptr_t done; bytes && (done = write(descriptor, data, bytes)) > 0; bytes -= done)
        data = (const char *)data + done;
}

static inline size_t element_bytes(struct halide_type_t type) { return (type.bits + 7u) / 8; }

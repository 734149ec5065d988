/* WebAssembly with shared memory. The threads are those of a C library that has them, or of farm's own module. */
#pragma once

#define KEEPS_PAGES 0

intptr_t write(int, const void *, size_t);
int pthread_attr_init(void *);
int pthread_attr_setstacksize(void *, size_t);
int pthread_attr_destroy(void *);
int pthread_create(uintptr_t *, const void *, void *(*)(void *), void *);
int pthread_join(uintptr_t, void **);

/* A module has no environment and no files, and cannot count the cores: its host calls halide_set_num_threads. */
static inline char *getenv(const char *name) { return (void)name, NULL; }
static inline void *fopen(const char *path, const char *mode) { return (void)path, (void)mode, NULL; }
static inline int fileno(void *file) { return (void)file, -1; }
static inline int fclose(void *file) { return (void)file, 0; }
static inline int usable_cores(void) { return 1; }
static inline int getpid(void) { return 1; }
static inline int sched_yield(void) { return 0; }

/* A wasm global, of which each thread has its own. A browser's main thread must never sleep, so callers spin.
   Unless it is `used`, LLVM narrows it to a byte, and then puts it in memory. */
static int __attribute__((address_space(1), used)) may_sleep;
static void *(*worker_function)(void *);

static inline void *begin_worker(void *argument) {
    may_sleep = true;
    return worker_function(argument);
}

/* Every thread runs the same function. */
static inline bool start_thread(uintptr_t *handle, void *(*function)(void *), void *argument) {
    uint64_t attributes[16]; /* larger than any pthread_attr_t */
    worker_function = function;
    pthread_attr_init(attributes);
    pthread_attr_setstacksize(attributes, 1 << 20);
    const int error = pthread_create(handle, attributes, begin_worker, argument);
    pthread_attr_destroy(attributes);
    return !error;
}

static inline void join_thread(uintptr_t handle) { pthread_join(handle, NULL); }

/* In a function of its own, with its operands as they were passed. Inlined after arithmetic on the address, Node 20's
   baseline compiler waits on the wrong word. */
__attribute__((noinline, used)) static void wait_on(int *word, int value) {
    __builtin_wasm_memory_atomic_wait32(word, value, -1);
}

static inline void sleep_while(int *word, int value) {
    if (may_sleep) wait_on(word, value);
}

static inline void wake(int *word, int count) { __builtin_wasm_memory_atomic_notify(word, count); }

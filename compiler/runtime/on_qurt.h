/* QuRT, the system of a Hexagon DSP. A thread must hold one of the few HVX units while it runs vector code. Here every
   thread holds one while it is awake, and none while it sleeps, so a thread that waits for a unit always gets one. */
#pragma once

#define KEEPS_PAGES 0

typedef struct {
    char name[16];
    uint8_t partition, affinity;
    uint16_t priority;
    uint8_t address_space, bus_priority;
    uint16_t timing_id;
    uint32_t stack_bytes;
    void *stack;
    uint32_t in_later_releases[8];
} ThreadAttributes;

int qurt_thread_create(unsigned *, ThreadAttributes *, void (*)(void *), void *);
int qurt_thread_join(unsigned, int *);
_Noreturn void qurt_thread_exit(int);
void qurt_mutex_init(void *);
void qurt_mutex_lock(void *);
void qurt_mutex_unlock(void *);
void qurt_cond_init(void *);
void qurt_cond_wait(void *, void *);
void qurt_cond_broadcast(void *);
int qurt_hvx_get_units(void);
int qurt_hvx_lock(int);
int qurt_hvx_unlock(void);
void HAP_debug(const char *, int, const char *, int);

enum { VECTORS_OF_128_BYTES = 1, WORKER_PRIORITY = 100, WORKER_STACK = 256 << 10, LOG_LEVEL_HIGH = 2 };

/* There is no environment and no console. Text goes to the DSP's log. */
static inline char *getenv(const char *name) { return (void)name, NULL; }
static inline void *fopen(const char *path, const char *mode) { return (void)path, (void)mode, NULL; }
static inline int fileno(void *file) { return (void)file, -1; }
static inline int fclose(void *file) { return (void)file, 0; }
static inline int getpid(void) { return 1; }
static inline int sched_yield(void) { return 0; }

static inline intptr_t write(int file, const void *data, size_t bytes) {
    char line[200];
    if (bytes >= sizeof line) bytes = sizeof line - 1;
    memcpy(line, data, bytes);
    line[bytes] = 0;
    HAP_debug(line, LOG_LEVEL_HIGH, "farm", 0);
    return (void)file, bytes;
}

static inline int usable_cores(void) { return qurt_hvx_get_units() >> 8 & 0xff; }

/* The head of the block that holds its stack. */
typedef struct {
    unsigned id;
    void *(*function)(void *), *argument;
} __attribute__((aligned(8))) Thread;

static inline void begin_worker(void *thread) {
    const Thread *self = thread;
    if (!qurt_hvx_lock(VECTORS_OF_128_BYTES)) {
        self->function(self->argument);
        qurt_hvx_unlock();
    }
    qurt_thread_exit(0);
}

static inline bool start_thread(uintptr_t *handle, void *(*function)(void *), void *argument) {
    Thread *thread = malloc(sizeof *thread + WORKER_STACK);
    if (!thread) return false;
    *thread = (Thread){0, function, argument};
    ThreadAttributes attributes = {"farm", 0, 0xff, WORKER_PRIORITY, 0, 0xff, 0xfffe, WORKER_STACK, thread + 1, {0}};
    if (qurt_thread_create(&thread->id, &attributes, begin_worker, thread)) return free(thread), false;
    *handle = (uintptr_t)thread;
    return true;
}

static inline void join_thread(uintptr_t handle) {
    qurt_thread_join(((Thread *)handle)->id, &(int){0});
    free((Thread *)handle);
}

typedef struct {
    uint64_t mutex[2], condition[2];
} Monitor;

static inline Monitor *enter_monitor(void) {
    static Monitor monitor;
    static int state;
    enum { UNMADE, BEING_MADE, MADE };
    if (REPLACE(state, (int){UNMADE}, BEING_MADE)) {
        qurt_mutex_init(monitor.mutex);
        qurt_cond_init(monitor.condition);
        STORE(state, MADE);
    }
    while (LOAD(state) != MADE) {}
    qurt_mutex_lock(monitor.mutex);
    return &monitor;
}

static inline void sleep_while(int *word, int value) {
    const bool held_a_unit = !qurt_hvx_unlock();
    Monitor *monitor = enter_monitor();
    if (LOAD(*word) == value) qurt_cond_wait(monitor->condition, monitor->mutex);
    qurt_mutex_unlock(monitor->mutex);
    if (held_a_unit) qurt_hvx_lock(VECTORS_OF_128_BYTES);
}

static inline void wake(int *word, int count) {
    (void)word, (void)count;
    Monitor *monitor = enter_monitor();
    qurt_cond_broadcast(monitor->condition);
    qurt_mutex_unlock(monitor->mutex);
}

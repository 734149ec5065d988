/* Uses of the runtime that need real threads, a fork or a process's own memory figures. */
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "abi.h"

int farm_fail(void *, int, const char *, const uint64_t *);
int farm_trace(void *, const char *, int, int, int, int, int, void *, int32_t *, int, int, const char *);

#define ADD(place, value) __atomic_add_fetch(place, value, __ATOMIC_SEQ_CST)
#define MB (1 << 20)

static int mark(void *context, int i, uint8_t *marks) { return marks[i + 7]++, 0; }

static void *each_index_once(void *unused) {
    for (int round = 0; round < 3000; round++) {
        uint8_t marks[300] = {0};
        const int extent = round % 290 - 2;
        assert(halide_do_par_for(NULL, mark, -7, extent, marks) == 0);
        for (int i = 0; i < 300; i++) assert(marks[i] == (i < extent));
    }
    return NULL;
}

static void *concurrent_callers(void *unused) {
    pthread_t callers[6];
    for (int i = 0; i < 6; i++) pthread_create(&callers[i], NULL, each_index_once, NULL);
    for (int i = 0; i < 6; i++) pthread_join(callers[i], NULL);
    return NULL;
}

static int descend(void *depth, int i, uint8_t *leaves) {
    if (!depth) return ADD((int *)leaves, 1), 0;
    return halide_do_par_for((char *)depth - 1, descend, 0, 3, leaves);
}

static int descend_on_one_side(void *depth, int i, uint8_t *leaves) {
    if (!depth || i) return ADD((int *)leaves, 1), 0;
    return halide_do_par_for((char *)depth - 1, descend_on_one_side, 0, 2, leaves);
}

static void *nesting(void *unused) {
    int leaves = 0;
    assert(descend((void *)9, 0, (uint8_t *)&leaves) == 0 && leaves == 19683);
    leaves = 0; /* deeper than the table of jobs */
    assert(descend_on_one_side((void *)100, 0, (uint8_t *)&leaves) == 0 && leaves == 101);
    return NULL;
}

/* Ends only if that many tasks run at once. Workers get more stack than some C libraries give by default. */
static int meet(void *count, int i, uint8_t *arrived) {
    volatile char deep[6 * MB];
    for (size_t at = sizeof deep; at; at -= 4096) deep[at - 1] = 1;
    ADD((int *)arrived, 1);
    while (ADD((int *)arrived, 0) < (intptr_t)count) usleep(100);
    return 0;
}

static void all_meet(intptr_t count) {
    int arrived = 0;
    assert(halide_do_par_for((void *)count, meet, 0, count, (uint8_t *)&arrived) == 0);
}

static int threads_alive(void) {
    int count = -2;
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) count++;
    return closedir(tasks), count;
}

static int crowd(void *context, int i, uint8_t *inside) {
    const int others = ADD((int *)inside, 1) - 1;
    usleep(200);
    return ADD((int *)inside, -1), others >= 2;
}

static void *thread_count(void *unused) {
    assert(halide_get_num_threads() == 4);
    all_meet(4);
    usleep(50000); /* so that the workers are asleep */
    all_meet(4);
    assert(halide_set_num_threads(6) == 4);
    all_meet(6);
    halide_set_num_threads(2);
    int inside = 0;
    assert(halide_do_par_for(NULL, crowd, 0, 100, (uint8_t *)&inside) == 0);
    assert(threads_alive() == 6);
    halide_shutdown_thread_pool();
    while (threads_alive() > 1) usleep(100);
    all_meet(2);
    return NULL;
}

static int fail_early(void *context, int i, uint8_t *started) {
    ADD((int *)started, 1);
    usleep(i ? 20000 : 0);
    return i ? -2 : -1;
}

static void *first_error_wins(void *unused) {
    int started = 0;
    assert(halide_do_par_for(NULL, fail_early, 0, 1000, (uint8_t *)&started) < 0 && started <= 4);
    halide_set_num_threads(1);
    assert(halide_do_par_for(NULL, fail_early, 0, 1000, (uint8_t *)&started) == -1);
    return NULL;
}

static int allocate(void *context, int i, uint8_t *unused) {
    const size_t bytes = (size_t)i * 7919 % 300000 + 1;
    uint8_t *block = halide_malloc(NULL, bytes);
    assert((uintptr_t)block % 128 == 0);
    memset(block, i, bytes + 128);
    for (size_t at = 0; at < bytes; at += 509) assert(block[at] == (uint8_t)i);
    return halide_free(NULL, block), 0;
}

static void *keep_busy(void *unused) {
    for (;;) halide_do_par_for(NULL, allocate, 0, 500, NULL);
    return NULL;
}

static void *forking(void *unused) {
    pthread_t busy;
    pthread_create(&busy, NULL, keep_busy, NULL);
    for (int round = 0, status; round < 20; round++) {
        usleep(1000);
        if (!fork()) {
            alarm(20);
            all_meet(4);
            _exit(halide_do_par_for(NULL, allocate, 0, 50, NULL));
        }
        assert(wait(&status) > 0 && status == 0);
    }
    return NULL;
}

static long resident_mb(void) {
    long pages;
    FILE *figures = fopen("/proc/self/statm", "r");
    assert(fscanf(figures, "%*d %ld", &pages) == 1);
    return fclose(figures), pages * getpagesize() / MB;
}

static long faults(void) {
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage), usage.ru_minflt;
}

static void *touched(size_t mb) { return memset(halide_malloc(NULL, mb * MB), 1, mb * MB); }

static void *kept_memory(void *unused) {
    const long before = resident_mb();
    halide_free(NULL, touched(40));
    const long faults_before = faults();
    void *first = touched(25), *second = touched(14);
    halide_free(NULL, first), halide_free(NULL, second), halide_free(NULL, touched(40));
    assert(faults() - faults_before < 8);
    halide_free(NULL, touched(50));
    assert(resident_mb() - before >= 49 && resident_mb() - before <= 53);
    assert(farm_set_kept_memory_limit(0) > 0 && resident_mb() - before <= 3);
    assert(!halide_malloc(NULL, SIZE_MAX - 5) && !halide_malloc(NULL, SIZE_MAX / 4));
    return NULL;
}

static void *unhandled_error(void *unused) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    return farm_fail(NULL, -1, "no %i", (uint64_t[]){5}), NULL;
}

static void *trace_file(void *unused) {
    farm_trace(NULL, "f", halide_trace_store, halide_type_uint, 8, 1, 0, "\x09", (int32_t[]){3}, 1, 0, NULL);
    assert(halide_shutdown_trace() == 0);
    return NULL;
}

int main(int count, char **arguments) {
#define SCENARIO(name) if (!strcmp(arguments[1], #name)) return name(NULL), 0;
    SCENARIO(each_index_once) SCENARIO(concurrent_callers) SCENARIO(nesting) SCENARIO(thread_count)
    SCENARIO(first_error_wins) SCENARIO(forking) SCENARIO(kept_memory) SCENARIO(unhandled_error) SCENARIO(trace_file)
    return 2;
}

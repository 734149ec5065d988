/* An imitation of the QuRT calls that the runtime makes. It has two HVX units, and the VTCM of a v66. */
#pragma once
#include "bare_system.h"

enum { UNITS = 2, GETTID = 178, SIGNAL_THREAD = 130, EXIT_THREAD = 93, FAILED = 12 };

static int holders[UNITS], releases, units = UNITS;

static int *unit_of(int thread) {
    for (int i = 0; i < UNITS; i++)
        if (LOAD(holders[i]) == thread) return &holders[i];
    return NULL;
}

static int *own_unit(void) { return unit_of(call(GETTID, 0, 0, 0)); }

int qurt_hvx_get_units(void) { return units << 8; }

int qurt_hvx_lock(int mode) {
    if (mode != 1 || own_unit()) return FAILED;
    for (;;) {
        const int seen = LOAD(releases);
        int *unit = unit_of(0);
        if (!unit) sleep_while(&releases, seen);
        else if (REPLACE(*unit, (int){0}, call(GETTID, 0, 0, 0))) return 0;
    }
}

int qurt_hvx_unlock(void) {
    int *unit = own_unit();
    if (!unit) return FAILED;
    STORE(*unit, 0);
    FETCH(add, releases, 1);
    wake(&releases, INT32_MAX);
    return 0;
}

void qurt_mutex_init(Lock *mutex) { *mutex = (Lock){0}; }
void qurt_mutex_lock(Lock *mutex) { lock(mutex); }
void qurt_mutex_unlock(Lock *mutex) { unlock(mutex); }
void qurt_cond_init(int *epoch) { *epoch = 0; }
void qurt_cond_broadcast(int *epoch) { FETCH(add, *epoch, 1), wake(epoch, INT32_MAX); }

void qurt_cond_wait(int *epoch, Lock *mutex) {
    const int seen = LOAD(*epoch);
    unlock(mutex), sleep_while(epoch, seen), lock(mutex);
}

/* The thread runs on the stack that it was given, whose size and address follow 24 bytes of other attributes. */
int qurt_thread_create(unsigned *id, const uint32_t *attributes, void (*function)(void *), void *argument) {
    return (int)(*id = spawn_on((char *)attributes[7] + attributes[6], function, argument)) < 0;
}

int qurt_thread_join(unsigned id, int *status) {
    while (!call(SIGNAL_THREAD, id, 0, 0)) sched_yield();
    return *status = 0;
}

void qurt_thread_exit(int status) { call(EXIT_THREAD, status, 0, 0); }
void HAP_debug(const char *text, int level, const char *file, int line) {
    (void)level, (void)file, (void)line;
    write_all(2, text, strlen(text));
}

/* Blocks are whole multiples of 2 KB. */
enum { VTCM_BYTES = 256 << 10, VTCM_UNIT = 2 << 10, VTCM_UNITS = VTCM_BYTES / VTCM_UNIT };
static char vtcm[VTCM_BYTES] __attribute__((aligned(VTCM_UNIT)));
static uint8_t vtcm_owners[VTCM_UNITS]; /* for each unit, the first of its block plus one */
static Lock vtcm_lock;

void *HAP_request_VTCM(unsigned bytes, unsigned in_one_page) {
    const unsigned units = (bytes + VTCM_UNIT - 1) / VTCM_UNIT;
    char *found = NULL;
    lock(&vtcm_lock);
    for (unsigned at = 0, free_units = 0; at < VTCM_UNITS && !found && units && in_one_page; at++) {
        if ((free_units = vtcm_owners[at] ? 0 : free_units + 1) < units) continue;
        memset(vtcm_owners + at + 1 - units, at + 2 - units, units);
        found = vtcm + (at + 1 - units) * VTCM_UNIT;
    }
    unlock(&vtcm_lock);
    return found;
}

int HAP_release_VTCM(char *block) {
    const size_t first = (block - vtcm) / VTCM_UNIT;
    if (first >= VTCM_UNITS || vtcm_owners[first] != first + 1) abort();
    lock(&vtcm_lock);
    for (size_t at = first; at < VTCM_UNITS && vtcm_owners[at] == first + 1; at++) vtcm_owners[at] = 0;
    return unlock(&vtcm_lock), 0;
}

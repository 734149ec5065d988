/* What device_buffers.h asks of a driver. All of it is called under one lock, and gives 0 or the result of TROUBLE. */
#pragma once
#include "system.h"

#include "device.h"

void *dlopen(const char *, int);
void *dlsym(void *, const char *);
char *dlerror(void);
int strcmp(const char *, const char *);
char *strstr(const char *, const char *);
int pthread_mutex_lock(void *);
int pthread_mutex_unlock(void *);
int farm_fail(void *user_context, int code, const char *format, const uint64_t *values);

/* Where the host can reach a device's memory, a buffer's `device` field is an address, and may equal its `host`. */
#ifndef HOST_REACHES_MEMORY
#define HOST_REACHES_MEMORY 0
#endif

typedef const struct halide_device_interface_t *Interface;
enum { RTLD_LAZY = 1, HOST_DIRTY = halide_buffer_flag_host_dirty, DEVICE_DIRTY = halide_buffer_flag_device_dirty };

#define STRING(pointer) ((uintptr_t)(pointer))
#define FAIL(code, format, ...) farm_fail(user_context, halide_error_code_##code, format, (uint64_t[]){__VA_ARGS__})

/* An error that waits until the lock is free, since the program's handler may call back or never return. */
typedef struct {
    const char *format;
    uint64_t values[5];
} Trouble;

static Trouble trouble;
#define TROUBLE(code, format, ...) (trouble = (Trouble){DEVICE_KIND ": " format, {__VA_ARGS__}}, halide_error_code_##code)

typedef struct {
    uint64_t memory; /* as the driver knows it */
    int64_t offset;  /* in bytes */
} Place;

/* A buffer is OVERWRITTEN if nothing that the host has of it matters. A scalar's role is its size, as a digit. */
enum Role { READ = 'r', WRITTEN = 'w', OVERWRITTEN = 'o', SHARED = 's' };

/* prepare_device fills this in. */
static struct {
    char name[256];
    uint64_t shared_bytes;
    int major, minor;
} device;

/* What the loader or the kernels' compiler said, for a message. */
static char details[900];

static inline void add_details(const char *text) {
    const size_t used = strlen(details), room = sizeof details - 1 - used, length = strlen(text);
    memcpy(details + used, text, length < room ? length : room);
    details[used + (length < room ? length : room)] = 0;
}

static int prepare_device(void); /* at first use, and again after a release that clears `opened_by` */
static int release_device(void); /* as halide_device_release asks */
static int driver_enter(void); /* on any thread, around all that follows */
static void driver_leave(void);
static int driver_wait(void);

static int driver_allocate(size_t bytes, uint64_t *memory);
static void driver_free(uint64_t memory);
/* The host's memory may be used again once these return. */
#if HOST_REACHES_MEMORY
#define driver_write(...) 0 /* copy_between needs none of them */
#define driver_read(...) 0
#define driver_copy(...) 0
#else
static int driver_write(Place to, const void *from, size_t bytes);
static int driver_read(void *to, Place from, size_t bytes);
static int driver_copy(Place to, Place from, size_t bytes);
#endif

/* A buffer's `device` field stands for the place of the element at its mins. These need neither lock nor device. */
static uint64_t driver_handle(Place place);
static Place driver_place(uint64_t handle);
static void driver_drop_handle(uint64_t handle);

/* `names` are parted by nulls, and end with an empty one. Gives the first that the library lacks, or null. */
static const char *find_symbols(void *library, const char *names, void **addresses) {
    for (; *names; names += strlen(names) + 1)
        if (!(*addresses++ = dlsym(library, names))) return names;
    return NULL;
}

/* What passes between the two halves of the stand-in for a DSP. The DSP's program reads Orders on stdin, and answers each
   with a SERVED record on stdout. All that the two share is MEMORY, of which it maps only what a call is given. */
#pragma once
#include "fastrpc.h"
#include "records.h"
#include "system.h"

enum { MEMORY = 100, LIFELINE }; /* descriptors; the second ends when the host does */
enum { GRANULE = 1 << 16, MOST_ARGUMENTS = 512 };

/* LOAD takes the file and the name of its entry. */
enum { LOAD_MODULE, INVOKE, UNLOAD_MODULE };

typedef struct {
    uint32_t kind, module, shape, stack_bytes;
    uint64_t handle;
} Order;

/* One follows an Order for each buffer. */
typedef struct {
    uint32_t first_granule, granules, offset, bytes;
} Mapping;

typedef struct {
    uint32_t status, module;
    uint64_t handle;
} Answer;

intptr_t read(int, void *, size_t);

static inline bool read_all(int file, void *into, size_t bytes) {
    for (intptr_t more; bytes && (more = read(file, into, bytes)) > 0; bytes -= more) into = (char *)into + more;
    return !bytes;
}

static inline bool is_same(const char *a, const char *b) { return strlen(a) == strlen(b) && !memcmp(a, b, strlen(a)); }

static inline char *map_memory(void *fixed, const Mapping *block, bool is_writable) {
    const long unit = sizeof(long) == 8 ? GRANULE : GRANULE / 4096, shared = 1, exactly = 0x10;
    const long address = syscall(SYS_mmap, fixed, (long)block->granules * GRANULE, is_writable ? 3L : 1L,
                                 shared | (fixed ? exactly : 0), (long)MEMORY, block->first_granule * unit);
    return address == -1 ? NULL : (char *)address;
}

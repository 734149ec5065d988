/* What the driver and a translated module share. An address is a region's number and an offset within it, so the host
   cannot use one, and every access is checked against its own allocation. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SHARED = 1, LOCAL, CONSTANTS, FIRST_ALLOCATION, REGIONS = 1 << 16, FINISHED = -1 };
#define ADDRESS(region) ((uint64_t)(region) << 48)

typedef struct {
    char *start;
    uint64_t bytes;
} Region;

typedef struct {
    Region *regions;
    void **parameters;
    uint32_t ctaid[3], tid[3];
    void *registers; /* kept while it waits at a barrier */
    int resumes_at;  /* 0, a barrier's number, or FINISHED */
} Thread;

typedef struct {
    void (*run)(Thread *);
    uint64_t most_threads, register_bytes, local_bytes;
    Region constants;
} Kernel;

static inline void *reach(const Region *regions, uint64_t address, uint64_t bytes, uint64_t alignment) {
    const Region region = regions[address >> 48];
    const uint64_t offset = address & (ADDRESS(1) - 1);
    if (offset + bytes <= region.bytes && offset % alignment == 0) return region.start + offset;
    fprintf(stderr, "Invalid memory access: %lu bytes at %lu in region %lu, which has %lu\n", bytes, offset,
            address >> 48, region.bytes);
    abort();
}

#define BITS_OF(name, real, whole)                                                         \
    static inline real as_##name(uint64_t bits) { return (union { whole w; real r; }){.w = bits}.r; } \
    static inline uint64_t from_##name(real value) { return (union { whole w; real r; }){.r = value}.w; }
BITS_OF(f16, _Float16, uint16_t)
BITS_OF(f32, float, uint32_t)
BITS_OF(f64, double, uint64_t)

static inline __int128 saturated(long double whole, __int128 low, __int128 high) {
    return whole != whole ? 0 : whole <= low ? low : whole >= high ? high : (__int128)whole;
}

static inline uint64_t field(__int128 value, unsigned bits, uint8_t start, uint8_t length, int is_signed) {
    if (!length) return 0;
    const unsigned kept = length < bits ? length : bits;
    const unsigned __int128 top = (unsigned __int128)(value >> (start < bits ? start : bits)) << (128 - kept);
    return is_signed ? (__int128)top >> (128 - kept) : top >> (128 - kept);
}

static inline uint64_t inserted(uint64_t part, uint64_t whole, uint8_t start, uint8_t length) {
    for (unsigned i = 0; i < length && start + i < 64; i++)
        whole ^= ((whole >> (start + i) ^ part >> i) & 1) << (start + i);
    return whole;
}

static inline uint32_t permuted(uint32_t low, uint32_t high, uint32_t choices) {
    uint32_t result = 0;
    for (int i = 0; i < 4; i++, choices >>= 4) {
        const int8_t byte = ((uint64_t)high << 32 | low) >> 8 * (choices & 7);
        result |= (uint32_t)(uint8_t)(choices & 8 ? byte >> 7 : byte) << 8 * i;
    }
    return result;
}

static inline uint64_t reversed(uint64_t value, unsigned bits) {
    uint64_t result = 0;
    while (bits--) result = result << 1 | (value & 1), value >>= 1;
    return result;
}

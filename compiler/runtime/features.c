/* Which target features this processor has, for libraries that hold code for several. Bits are Halide's. */
#include "system.h"

typedef int (*halide_can_use_target_features_t)(int count, const uint64_t *features);

/* Clears, in Halide's first two words of feature bits, those that the processor has or that need nothing of it. */
static void keep_absent(uint64_t features[2]);

#if defined(__x86_64__)
#include <cpuid.h>

static void keep_absent(uint64_t features[2]) {
    enum { SSE41 = 5, AVX, AVX2, AVXVNNI, FMA, FMA4, F16C };
    enum { AVX512 = 40, KNL, SKYLAKE, CANNONLAKE, ZEN4, ZEN5, SAPPHIRE_RAPIDS };
    unsigned unused, basic = 0, extended = 0, wide = 0, bytes = 0, recent = 0, saved = 0;
    __get_cpuid(1, &unused, &unused, &basic, &unused);
    __get_cpuid(0x80000001, &unused, &unused, &extended, &unused);
    __get_cpuid_count(7, 0, &unused, &wide, &bytes, &unused);
    __get_cpuid_count(7, 1, &recent, &unused, &unused, &unused);
    /* Wide registers are usable only if the kernel saves them. */
    if (basic & bit_OSXSAVE) __asm__("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
#define ALL(word, bits) (((word) & (bits)) == (bits))
    const bool avx = ALL(saved, 0x6) && basic & bit_AVX;
    const bool avx2 = avx && ALL(basic, bit_FMA | bit_F16C) && ALL(wide, bit_AVX2 | bit_BMI2);
    const bool vnni = avx2 && recent & bit_AVXVNNI;
    const bool avx512 = avx2 && ALL(saved, 0xe0) && ALL(wide, bit_AVX512F | bit_AVX512CD);
    const bool skylake = avx512 && ALL(wide, bit_AVX512VL | bit_AVX512BW | bit_AVX512DQ);
    const bool cannonlake = skylake && wide & bit_AVX512IFMA && bytes & bit_AVX512VBMI;
    const bool zen4 = cannonlake && recent & bit_AVX512BF16 &&
                      ALL(bytes, bit_AVX512VNNI | bit_AVX512VBMI2 | bit_AVX512BITALG | bit_AVX512VPOPCNTDQ | bit_GFNI);
#define UNLESS(present, feature) ((present) ? 0 : 1ull << feature)
    features[0] &= UNLESS(basic & bit_SSE41, SSE41) | UNLESS(avx, AVX) | UNLESS(avx2, AVX2) | UNLESS(vnni, AVXVNNI) |
                   UNLESS(avx && basic & bit_FMA, FMA) | UNLESS(avx && extended & bit_FMA4, FMA4) |
                   UNLESS(avx && basic & bit_F16C, F16C) | UNLESS(avx512, AVX512) | UNLESS(avx512, KNL) |
                   UNLESS(skylake, SKYLAKE) | UNLESS(cannonlake, CANNONLAKE) | UNLESS(zen4, ZEN4) |
                   UNLESS(zen4 && vnni, ZEN5) | UNLESS(zen4 && vnni, SAPPHIRE_RAPIDS);
    features[1] = 0;
}
#elif defined(__aarch64__) && !defined(__APPLE__)
unsigned long getauxval(unsigned long);

static void keep_absent(uint64_t features[2]) {
    enum { DOT_PRODUCT = 71 - 64, FP16, V8_1 = 76 - 64, V8_3 = 78 - 64, PAST_V8_9 = 85 - 64 };
    enum { AT_HWCAP = 16, ATOMICS = 1 << 8, HALVES = 1 << 10, RDM = 1 << 12, FCMA = 1 << 14, DOT = 1 << 20 };
    const unsigned long lacks = ~getauxval(AT_HWCAP);
    const int first_absent = lacks & (ATOMICS | RDM) ? V8_1 : lacks & FCMA ? V8_3 : PAST_V8_9;
    features[0] = 0;
    features[1] &= (lacks & DOT ? 1 << DOT_PRODUCT : 0) | (lacks & HALVES ? 1 << FP16 : 0) |
                   ((1 << PAST_V8_9) - (1 << first_absent));
}
#else
/* Nothing is asked of these processors, and no library holds several versions for them. */
static void keep_absent(uint64_t features[2]) { features[0] = features[1] = 0; }
#endif

WEAK int halide_default_can_use_target_features(int count, const uint64_t *features) {
    /* Asking the processor takes microseconds in a virtual machine. */
    static uint64_t absent[2];
    static int known;
    if (!LOAD(known)) {
        uint64_t found[2] = {UINT64_MAX, UINT64_MAX};
        keep_absent(found);
        absent[0] = found[0], absent[1] = found[1];
        STORE(known, 1);
    }
    for (int i = 0; i < count && i < 2; i++)
        if (features[i] & absent[i]) return 0;
    return 1;
}

HOOK(halide_can_use_target_features_t, features_hook, halide_set_custom_can_use_target_features,
     halide_default_can_use_target_features)

WEAK int halide_can_use_target_features(int count, const uint64_t *features) {
    return LOAD(features_hook)(count, features);
}

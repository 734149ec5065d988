/* Asks the processor, or the system on its behalf, which extensions it has. farm writes feature_table.h. */
#pragma once
#include "feature_table.h"
#include "system.h"

/* Each has a bit for every extension. One that is possible but not present is one that the system cannot report.
   Those among VECTOR_LENGTHS hold for the thread that asked, until it changes its length. */
typedef struct {
    uint32_t present, possible;
} Answer;

#ifdef EXTENSIONS
/* feature_table.py describes the fields. */
static const struct {
    char name[16];
    uint8_t word, bit, registers;
    uint16_t since_linux;
    char sysctl[13];
    uint8_t since_apple;
} extensions[] = {EXTENSIONS};
enum { EXTENSION_COUNT = sizeof extensions / sizeof *extensions };
#endif

#if defined(__x86_64__)
#include <cpuid.h>

static Answer ask_processor(void) {
    static const unsigned places[][3] = {CPUID_WORDS};
    unsigned words[sizeof places / sizeof *places], saved = 0, unused;
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        unsigned found[4] = {0};
        __get_cpuid_count(places[i][0], places[i][1], found, found + 1, found + 2, found + 3);
        words[i] = found[places[i][2]];
    }
    if (words[0] & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
#ifdef __APPLE__
    saved |= 0xe0; /* macOS starts to save AVX-512's registers when a thread first uses them */
#endif
    uint32_t present = 0;
    for (int i = 0; i < EXTENSION_COUNT; i++)
        if (words[extensions[i].word] >> extensions[i].bit & 1 && !(extensions[i].registers & ~saved))
            present |= 1u << i;
    return (Answer){present, present};
}

#elif defined(__aarch64__) && defined(__APPLE__)
int sysctlbyname(const char *, void *, size_t *, void *, size_t);

static bool ask_kernel(const char *name, uint32_t *value) {
    return !sysctlbyname(name, value, &(size_t){sizeof *value}, NULL, 0);
}

/* Before iOS 15 and macOS 12 the extensions have no names, and the newest chip is the A14, or its twin the M1. */
static int chip_number(void) {
    static const uint32_t from_a7[] = {0x37a09642, 0x2c91a47e, 0x92fb37c8, 0x67ceee93,
                                       0xe81e7ef6, 0x07d34b9f, 0x462504d2};
    uint32_t family = 0;
    ask_kernel("hw.cpufamily", &family);
    int number = 7;
    while (number < 14 && family != from_a7[number - 7]) number++;
    return number;
}

static Answer ask_processor(void) {
    uint32_t present = 0;
    for (int i = 0; i < EXTENSION_COUNT; i++) {
        char name[32] = "hw.optional.arm.";
        uint32_t has = 0;
        memcpy(name + strlen(name), extensions[i].sysctl, sizeof extensions[i].sysctl);
        if (!*extensions[i].sysctl) continue;
        if (!ask_kernel(name, &has)) has = extensions[i].since_apple && extensions[i].since_apple <= chip_number();
        if (has) present |= 1u << i;
    }
    return (Answer){present, present};
}

#elif defined(__aarch64__)
unsigned long getauxval(unsigned long);

/* As 256 times the major number plus the minor one. */
static int kernel_release(void) {
    enum { SYS_uname = 160, RELEASE = 2 };
    char fields[6][65];
    if (syscall(SYS_uname, fields, 0L, 0L, 0L)) return UINT16_MAX;
    int numbers[2] = {0};
    const char *text = fields[RELEASE];
    for (int part = 0; part < 2; part++, text += *text == '.')
        while (*text >= '0' && *text <= '9') numbers[part] = numbers[part] * 10 + *text++ - '0';
    return numbers[0] << 8 | numbers[1];
}

#define HAS_VECTOR_LENGTHS
enum { SYS_prctl = 167, SVE_SET_LENGTH = 50, SVE_GET_LENGTH = 51, SVE_LENGTH_BYTES = 0xffff };

/* The extension that stands for the length of this thread's SVE vectors, if there is one. */
static uint32_t ask_vector_length(void) {
    enum { AT_HWCAP = 16, SVE = 1 << 22 };
    const long setting = getauxval(AT_HWCAP) & SVE ? syscall(SYS_prctl, (long)SVE_GET_LENGTH, 0L, 0L, 0L) : -1;
    for (int i = 0; i < EXTENSION_COUNT && setting >= 0; i++)
        if (VECTOR_LENGTHS >> i & 1 && extensions[i].bit * 16 == (setting & SVE_LENGTH_BYTES)) return 1u << i;
    return 0;
}

static Answer ask_processor(void) {
    enum { AT_HWCAP = 16, AT_HWCAP2 = 26, ATOMICS = 1 << 8 };
    const uint64_t words[] = {(uint32_t)getauxval(AT_HWCAP), getauxval(AT_HWCAP2)};
    const uint32_t length = ask_vector_length();
    Answer answer = {length, length};
    for (int i = 0; i < EXTENSION_COUNT; i++) {
        if (VECTOR_LENGTHS >> i & 1) continue;
        const uint64_t from_its_bit = words[extensions[i].word] >> extensions[i].bit;
        /* Bits were given out in order, so a kernel that sets a later one knows this one. Without ARMv8.1's atomics
           a processor has none of the rest. */
        const bool is_known = from_its_bit || (!extensions[i].word && words[1]) || !(words[0] & ATOMICS) ||
                              kernel_release() >= extensions[i].since_linux;
        if (from_its_bit & 1) answer.present |= 1u << i;
        if (from_its_bit & 1 || !is_known) answer.possible |= 1u << i;
    }
    return answer;
}

#elif defined(__arm__) && !defined(__APPLE__)
unsigned long getauxval(unsigned long);

static Answer ask_processor(void) {
    enum { AT_HWCAP = 16 };
    const unsigned long word = getauxval(AT_HWCAP);
    uint32_t present = 0;
    for (int i = 0; i < EXTENSION_COUNT; i++) present |= (word >> extensions[i].bit & 1) << i;
    return (Answer){present, present};
}

#else
/* Here the loader refuses code that the processor cannot run, or there is no way to ask. */
static Answer ask_processor(void) { return (Answer){UINT32_MAX, UINT32_MAX}; }
#endif

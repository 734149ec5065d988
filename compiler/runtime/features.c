/* Chooses the version of a pipeline that this processor can run, or reports that there is none. */
#include "processor.h"

typedef int (*halide_can_use_target_features_t)(int count, const uint64_t *features);

/* Beside the bits of the extensions, these mark a word that has been filled in, and one that must stay empty. */
#define KNOWN (1u << 31)
#define HOOKED (1u << 30)
enum { POSSIBLE, PRESENT };

/* All that a call reads before it starts. A library of one version tests the extensions that are POSSIBLE. One of
   several tests those that are PRESENT, which are left out while the program has a hook of its own to be asked. */
WEAK uint32_t farm_extensions[2];

#ifndef VECTOR_LENGTHS
#define VECTOR_LENGTHS 0u
#endif

/* Asking takes many microseconds in a virtual machine. Threads that race here store the same values. The vector length
   is left out, since each thread has its own and may change it. */
static Answer processor(void) {
    static uint32_t present, possible;
    Answer answer = {PEEK(present), PEEK(possible)};
    if (answer.present & answer.possible & KNOWN) return answer;
    answer = ask_processor();
    answer.present = (answer.present & ~VECTOR_LENGTHS) | KNOWN;
    answer.possible = (answer.possible & ~VECTOR_LENGTHS) | KNOWN;
    POKE(present, answer.present), POKE(possible, answer.possible);
    return answer;
}

/* The extensions that a target needs, given its features as Halide's bits. */
static uint32_t needed_by(int count, const uint64_t *features) {
    uint32_t needed = 0;
#if defined(__arm__)
    needed = count > 0 && features[0] >> NO_NEON & 1 ? 1 : 3; /* VFPv3, and NEON unless the target declines it */
#elif defined(FEATURES)
    static const uint32_t table[][2] = {FEATURES};
    for (size_t i = 0; i < sizeof table / sizeof *table; i++) {
        const int word = table[i][0] / 64;
        if (word < count && features[word] >> table[i][0] % 64 & 1) needed |= table[i][1];
    }
#else
    (void)count, (void)features;
#endif
    return needed;
}

/* Which of those that are needed are not among `has`, or are not this thread's vector length. */
static uint32_t lacking(uint32_t needed, uint32_t has) {
#ifdef HAS_VECTOR_LENGTHS
    if (needed & VECTOR_LENGTHS) has |= ask_vector_length();
#endif
    return needed & ~has;
}

WEAK int halide_default_can_use_target_features(int count, const uint64_t *features) {
    return !lacking(needed_by(count, features), processor().present);
}

static halide_can_use_target_features_t features_hook; /* null for the default */

WEAK halide_can_use_target_features_t halide_set_custom_can_use_target_features(halide_can_use_target_features_t hook) {
    if (hook == halide_default_can_use_target_features) hook = NULL;
    const halide_can_use_target_features_t before = EXCHANGE(features_hook, hook);
    POKE(farm_extensions[PRESENT], hook ? HOOKED : 0);
    return before ?: halide_default_can_use_target_features;
}

/* A program that defines this function itself leaves the word empty, and so it too is asked at every call. */
WEAK int halide_can_use_target_features(int count, const uint64_t *features) {
    const halide_can_use_target_features_t hook = PEEK(features_hook);
    if (hook) return hook(count, features);
    __atomic_compare_exchange_n(&farm_extensions[PRESENT], &(uint32_t){0}, processor().present, false, __ATOMIC_RELAXED,
                                __ATOMIC_RELAXED);
    return halide_default_can_use_target_features(count, features);
}

#ifdef EXTENSIONS
/* The number of the version to run, or an error code. Each version has two words of features, and the best comes
   first. `target` names the last. */
WEAK int farm_choose_version(void *user_context, const char *name, const char *target, int count,
                             const uint64_t (*versions)[2]) {
    const uint32_t possible = processor().possible;
    POKE(farm_extensions[POSSIBLE], possible);
    /* Halide's own runtime, if it is linked, accepts features that it does not know. So a hook outranks the processor
       only by accepting what the default refuses. It never does on the vector length, where a wrong one would not trap. */
    for (int i = 0; i < count; i++) {
        const uint32_t lacked = lacking(needed_by(2, versions[i]), possible);
        if (halide_can_use_target_features(2, versions[i]) && !(lacked & VECTOR_LENGTHS) &&
            (!lacked || !halide_default_can_use_target_features(2, versions[i])))
            return i;
    }
    /* Neither a hook nor an old kernel's silence is a reason to refuse the last version that may run. */
    for (int i = count - 1; i >= 0; i--)
        if (!lacking(needed_by(2, versions[i]), possible)) return i;

    const uint32_t lacked = lacking(needed_by(2, versions[count - 1]), possible);
    Text text;
    text.length = 0;
    add_string(&text, name);
    add_string(&text, " cannot run on this processor, which lacks ");
    for (int i = 0; i < EXTENSION_COUNT; i++) {
        if (!(lacked >> i & 1)) continue;
        add_string(&text, extensions[i].name);
        add_string(&text, lacked >> i >> 1 ? ", " : ". It was built for ");
    }
    add_string(&text, target);
    add_string(&text, lacked & ~VECTOR_LENGTHS ? ". Build it for a target with fewer features."
                                               : ". Build it for this thread's vector length, or without SVE.");
    halide_error(user_context, finished(&text));
    return halide_error_code_generic_error;
}
#endif

#ifdef HAS_VECTOR_LENGTHS
/* For a task of a parallel loop that has reached a thread whose vectors are not as long as its caller's. */
WEAK int farm_run_at_vector_length(void *user_context, int index, uint8_t *closure, halide_task_t task, int bytes) {
    const long before = syscall(SYS_prctl, (long)SVE_GET_LENGTH, 0L, 0L, 0L), flags = before & ~SVE_LENGTH_BYTES;
    const long now = before < 0 ? -1 : syscall(SYS_prctl, (long)SVE_SET_LENGTH, flags | bytes, 0L, 0L);
    const bool is_set = now >= 0 && (now & SVE_LENGTH_BYTES) == bytes;
    const int result = is_set ? task(user_context, index, closure) : halide_error_code_generic_error;
    if (now >= 0) syscall(SYS_prctl, (long)SVE_SET_LENGTH, before, 0L, 0L);
    if (!is_set) halide_error(user_context, "A thread of a parallel loop cannot take its caller's SVE vector length.");
    return result;
}
#endif

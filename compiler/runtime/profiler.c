/* A sampling profiler.

   Each running function of a pipeline holds a marker, in which it stores the number of the Func that it is computing.
   A sampler, which is a thread or the handler of a timer's signal, shares the time since its last look among the
   markers. A run's own time comes from the clock, so samples decide only how it is divided. */
#include "system.h"

#include "profiler.h"

void farm_print(void *user_context, const char *format, const uint64_t *values);
int clock_gettime(int, long[2]);
int usleep(unsigned);
int setitimer(int, const long[4], long[4]);
void (*signal(int, void (*)(int)))(int);

enum {
    MARKER_BITS = 9,
    MOST_MARKERS = 1 << MARKER_BITS,
    PERIOD_US = 1000,
    EAGER_SAMPLES = 32, /* after which the thread wakes less often, since each waking may take a core from a run */
    LATER_PERIOD_US = 3000,
    LONGEST_GAP_NS = 20000000, /* that one sample may stand for */
    IDLE_SAMPLES = 100,        /* after which a sampler stops until the next run */
    MONOTONIC_CLOCK = 1,
    CPU_TIMER = 2,
    CPU_TIMER_SIGNAL = 27,
};

typedef struct {
    double wall, busy; /* sampled nanoseconds, and those times the threads at work */
    uint64_t live_bytes;
} Tally;

typedef struct {
    farm_profile_t shown;
    size_t name_bytes;
    uint64_t nanoseconds, live_bytes;
    int working, waiting; /* markers in the present sample */
    Tally *tallies;
} Profile;

typedef struct {
    int func; /* inverted while it waits for other functions to compute it */
    Profile *profile;
} __attribute__((aligned(64))) Marker;

/* On the stack of each generated function, which zeroes it. It holds what was last seen of each heap slot. */
typedef struct {
    uint64_t marker, started;
    struct {
        uint64_t func, bytes;
    } held[];
} Frame;

typedef struct {
    int is_on, idle, process;
    int64_t last;
} Sampler;

static Marker markers[MOST_MARKERS], unsampled;
static bool ever_held[MOST_MARKERS]; /* so that a sample reads few cache lines */
static Sampler samplers[2]; /* by `by_timer` */
static Profile *profiles;
static Lock profiles_lock;
static int tallying, reports_each_run;

static int64_t nanoseconds_now(void) {
    long time[2];
    clock_gettime(MONOTONIC_CLOCK, time);
    return time[0] * 1000000000ll + time[1];
}

static Profile *next_profile(Profile *profile) { return (Profile *)profile->shown.next; }

/* False once the sampler has found nothing to do for a while. A signal handler calls it, so it never waits. */
static bool take_sample(bool by_timer) {
    static struct {
        Profile *profile;
        int func;
    } seen[MOST_MARKERS];
    if (SWAP(tallying, getpid())) return true;
    Sampler *sampler = &samplers[by_timer];
    const int64_t now = nanoseconds_now(), gap = now - sampler->last;
    const double elapsed = (int32_t)(gap < LONGEST_GAP_NS ? gap : LONGEST_GAP_NS);
    sampler->last = now;
    int count = 0;
    for (Marker *marker = markers; marker < markers + MOST_MARKERS; marker++) {
        if (!LOAD(ever_held[marker - markers])) continue;
        Profile *profile = LOAD(marker->profile);
        const int func = LOAD(marker->func);
        if (!profile || profile->shown.by_timer != by_timer) continue;
        if ((func < 0 ? ~func : func) >= profile->shown.count) continue; /* left by the marker's last holder */
        profile->shown.samples += !profile->working && !profile->waiting;
        ++*(func < 0 ? &profile->waiting : &profile->working);
        seen[count].profile = profile, seen[count++].func = func;
    }
    for (int i = 0; i < count; i++) {
        const Profile *profile = seen[i].profile;
        const int func = seen[i].func;
        Tally *tally = &profile->tallies[func < 0 ? ~func : func];
        if (func >= 0) tally->wall += elapsed / profile->working, tally->busy += elapsed;
        else if (!profile->working) tally->wall += elapsed / profile->waiting;
    }
    for (int i = 0; i < count; i++) seen[i].profile->working = seen[i].profile->waiting = 0;
    STORE(tallying, 0);
    if (count) STORE(sampler->idle, 0);
    return count || FETCH(add, sampler->idle, 1) < IDLE_SAMPLES;
}

static void set_timer(long us) { setitimer(CPU_TIMER, (const long[]){0, us, 0, us}, NULL); }

/* A run clears `idle` before it looks at `is_on`, so one side or the other sees that sampling must go on. */
static bool stays_off(Sampler *sampler) {
    STORE(sampler->is_on, 0);
    return LOAD(sampler->idle) || SWAP(sampler->is_on, 1);
}

static void *sample_for_ever(void *unused) {
    Sampler *sampler = &samplers[false];
    for (uint64_t taken = 0;; usleep(++taken < EAGER_SAMPLES ? PERIOD_US : LATER_PERIOD_US)) {
        for (; !LOAD(sampler->is_on); taken = 0) sleep_while(&sampler->is_on, 0);
        if (!take_sample(false)) stays_off(sampler);
    }
    return unused;
}

static void on_timer(int signal_number) {
    (void)signal_number;
    if (take_sample(true)) return;
    set_timer(0);
    if (!stays_off(&samplers[true])) set_timer(PERIOD_US);
}

static void start_sampler(bool by_timer) {
    Sampler *sampler = &samplers[by_timer];
    const int process = getpid();
    /* A forked child has neither the thread nor the timer. */
    const int before = LOAD(sampler->process) == process ? process : SWAP(sampler->process, process);
    if (before != process) {
        int holder = before;
        if (before) REPLACE(tallying, holder, 0);
        STORE(sampler->is_on, 0);
        uintptr_t thread;
        if (by_timer) signal(CPU_TIMER_SIGNAL, on_timer);
        else start_thread(&thread, sample_for_ever, NULL);
    }
    if (LOAD(sampler->idle)) STORE(sampler->idle, 0);
    if (LOAD(sampler->is_on) || SWAP(sampler->is_on, 1)) return;
    sampler->last = nanoseconds_now();
    if (by_timer) set_timer(PERIOD_US);
    else wake(&sampler->is_on, 1);
}

/* With copies of the names, since the code that gave them may be unloaded before the report. */
static Profile *new_profile(const char *names, size_t name_bytes, int count, bool by_timer) {
    const size_t bytes = sizeof(Profile) + count * (sizeof(Tally) + sizeof(farm_func_profile_t)) + name_bytes;
    Profile *profile = malloc(bytes);
    if (!profile) return NULL;
    memset(profile, 0, bytes);
    profile->tallies = (Tally *)(profile + 1);
    profile->name_bytes = name_bytes;
    farm_func_profile_t *funcs = (farm_func_profile_t *)(profile->tallies + count);
    const char *name = memcpy(funcs + count, names, name_bytes);
    profile->shown = (farm_profile_t){(farm_profile_t *)profiles, name, funcs, count, .by_timer = by_timer};
    for (int i = 0; i < count; i++) funcs[i].name = name += strlen(name) + 1;
    STORE(profiles, profile);
    return profile;
}

static Profile *find_profile(const char *names, size_t name_bytes, bool by_timer) {
    Profile *profile = LOAD(profiles);
    for (; profile; profile = next_profile(profile))
        if (profile->shown.by_timer == by_timer && profile->name_bytes == name_bytes)
            if (!memcmp(profile->shown.name, names, name_bytes)) break;
    return profile;
}

/* `names` are the pipeline's and then each Func's, each with its zero byte. Gives null if memory has run out. */
WEAK Profile *farm_profile_begin(Frame *frame, const char *names, int name_bytes, int count, int by_timer) {
    Profile *profile = find_profile(names, name_bytes, by_timer);
    if (!profile) {
        lock(&profiles_lock);
        profile = find_profile(names, name_bytes, by_timer);
        if (!profile) profile = new_profile(names, name_bytes, count, by_timer);
        unlock(&profiles_lock);
    }
    start_sampler(by_timer);
    frame->started = nanoseconds_now();
    return profile;
}

WEAK Marker *farm_profile_enter(Frame *frame, Profile *profile, int func) {
    /* Each thread has its own stack, and so usually its own part of the table. */
    const uint32_t first = (uint32_t)((uintptr_t)frame >> 16) * 0x9e3779b1u >> (32 - MARKER_BITS);
    for (uint32_t i = 0; profile && i < MOST_MARKERS; i++) {
        Marker *marker = &markers[(first + i) % MOST_MARKERS];
        Profile *none = NULL;
        if (LOAD(marker->profile) || !REPLACE(marker->profile, none, profile)) continue;
        if (!LOAD(ever_held[marker - markers])) STORE(ever_held[marker - markers], true);
        __atomic_store_n(&marker->func, func, __ATOMIC_RELAXED);
        return (Marker *)(uintptr_t)(frame->marker = (uintptr_t)marker);
    }
    return &unsampled;
}

static void raise_to(uint64_t *peak, uint64_t value) {
    for (uint64_t seen = LOAD(*peak); seen < value && !REPLACE(*peak, seen, value);) {}
}

static void change_held(Frame *frame, int slot, int func, uint64_t bytes) {
    const uint64_t change = bytes - frame->held[slot].bytes;
    if (!change || !frame->marker) return;
    frame->held[slot].func = func, frame->held[slot].bytes = bytes;
    Profile *profile = ((Marker *)(uintptr_t)frame->marker)->profile;
    farm_func_profile_t *own = &profile->shown.funcs[func];
    raise_to(&own->heap_peak, FETCH(add, profile->tallies[func].live_bytes, change) + change);
    raise_to(&profile->shown.heap_peak, FETCH(add, profile->live_bytes, change) + change);
    if (bytes) FETCH(add, own->heap_allocations, 1), FETCH(add, own->heap_bytes, bytes);
}

/* After farm_reserve or farm_release. A block that stays in its slot from turn to turn is one allocation. */
WEAK void farm_profile_heap(Frame *frame, const size_t (*slots)[2], int slot, int func) {
    change_held(frame, slot, func, slots[slot][0] ? slots[slot][1] : 0);
}

WEAK void farm_profile_leave(Frame *frame, int slots) {
    Marker *marker = (Marker *)(uintptr_t)frame->marker;
    if (!marker) return;
    while (slots--) change_held(frame, slots, frame->held[slots].func, 0);
    __atomic_store_n(&marker->profile, NULL, __ATOMIC_RELEASE);
}

static void pause_sampling(void) {
    for (unsigned turn = 0; SWAP(tallying, getpid()); turn++) relax(turn);
}

static void bring_up_to_date(Profile *profile) {
    farm_profile_t *shown = &profile->shown;
    double wall = 0, busy = 0;
    pause_sampling();
    for (int i = 0; i < shown->count; i++) wall += profile->tallies[i].wall, busy += profile->tallies[i].busy;
    shown->seconds = LOAD(profile->nanoseconds) * 1e-9;
    shown->threads = wall ? busy / wall : 0;
    shown->heap_allocations = 0;
    for (int i = 0; i < shown->count; i++) {
        const Tally *tally = &profile->tallies[i];
        farm_func_profile_t *func = &shown->funcs[i];
        func->share = wall ? tally->wall / wall : 0;
        func->seconds = shown->runs ? func->share * shown->seconds / shown->runs : 0;
        func->threads = tally->wall ? tally->busy / tally->wall : 0;
        shown->heap_allocations += func->heap_allocations;
    }
    STORE(tallying, 0);
}

static void reset_profile(Profile *profile) {
    farm_profile_t *shown = &profile->shown;
    pause_sampling();
    shown->runs = shown->samples = shown->heap_peak = profile->nanoseconds = 0;
    for (int i = 0; i < shown->count; i++) {
        shown->funcs[i] = (farm_func_profile_t){.name = shown->funcs[i].name};
        profile->tallies[i].wall = profile->tallies[i].busy = 0;
    }
    STORE(tallying, 0);
}

/* For farm_print: the format, and the values, of a number with three decimals. */
#define DECIMAL "%u.%u%u%u"
#define THOUSANDTHS(value) (uint64_t)((value) * 1000 + 0.5)
#define DIGITS(v) THOUSANDTHS(v) / 1000, THOUSANDTHS(v) / 100 % 10, THOUSANDTHS(v) / 10 % 10, THOUSANDTHS(v) % 10
#define PRINT(format, ...) farm_print(user_context, format "\n", (const uint64_t[]){__VA_ARGS__})

static void report_profile(void *user_context, Profile *profile) {
    const farm_profile_t *shown = &profile->shown;
    const uint64_t runs = LOAD(shown->runs);
    if (!runs) return;
    bring_up_to_date(profile);
    PRINT("%s", (uintptr_t)shown->name);
    PRINT(" total time: " DECIMAL " ms  samples: %u  runs: %u  time per run: " DECIMAL " ms",
          DIGITS(shown->seconds * 1000), shown->samples, runs, DIGITS(shown->seconds * 1000 / runs));
    PRINT(" average threads used: " DECIMAL, DIGITS(shown->threads));
    PRINT(" heap allocations: %u  peak heap usage: %u bytes", shown->heap_allocations, shown->heap_peak);
    for (const farm_func_profile_t *func = shown->funcs; func < shown->funcs + shown->count; func++) {
#define TIME "  %s: " DECIMAL "ms (%u%%)  threads: " DECIMAL
#define TIME_VALUES (uintptr_t) func->name, DIGITS(func->seconds * 1000), func->share * 100 + 0.5, DIGITS(func->threads)
        const uint64_t blocks = func->heap_allocations, mean = blocks ? func->heap_bytes / blocks : 0;
        if (blocks) PRINT(TIME "  peak: %u  num: %u  avg: %u", TIME_VALUES, func->heap_peak, blocks, mean);
        else if (func->stack_peak) PRINT(TIME "  stack: %u", TIME_VALUES, func->stack_peak);
        else PRINT(TIME, TIME_VALUES);
    }
}

/* In place of farm_profile_leave in the pipeline's own function. `stack` gives each Func's bytes of stack. */
WEAK void farm_profile_end(void *user_context, Frame *frame, int slots, const int32_t *stack) {
    if (!frame->marker) return;
    Profile *profile = ((Marker *)(uintptr_t)frame->marker)->profile;
    farm_profile_leave(frame, slots);
    FETCH(add, profile->nanoseconds, nanoseconds_now() - frame->started);
    FETCH(add, profile->shown.runs, 1);
    for (int i = 0; i < profile->shown.count; i++) profile->shown.funcs[i].stack_peak = stack[i];
    if (LOAD(reports_each_run)) report_profile(user_context, profile), reset_profile(profile);
}

WEAK const farm_profile_t *farm_profiles(void) {
    for (Profile *profile = LOAD(profiles); profile; profile = next_profile(profile)) bring_up_to_date(profile);
    return (const farm_profile_t *)LOAD(profiles);
}

WEAK void halide_profiler_report(void *user_context) {
    for (Profile *profile = LOAD(profiles); profile; profile = next_profile(profile))
        report_profile(user_context, profile);
}

WEAK void halide_profiler_reset(void) {
    for (Profile *profile = LOAD(profiles); profile; profile = next_profile(profile)) reset_profile(profile);
}

WEAK void halide_profiler_shutdown(void) { halide_profiler_report(NULL), halide_profiler_reset(); }
WEAK void farm_profiler_report_each_run(int wanted) { STORE(reports_each_run, wanted); }

__attribute__((destructor)) static void report_at_exit(void) { halide_profiler_shutdown(); }

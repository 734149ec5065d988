/* A qemu plugin that counts how often each block of code runs, and the misses that it causes in one core's two caches.
   The program runs a sample of each parallel loop's tasks on one thread. What is reported is the busiest core's part
   of them all. cycles/trace.py is the other end. */
#include "qemu_plugin.h"

long strtol(const char *, char **, int);
void *calloc(size_t, size_t);

/* A miss is STREAMED if it continues a run of neighbouring lines, which a prefetcher would follow. From memory, that
   takes RAMP lines to get ahead. */
enum { RUNS, FIRST_STREAMED, FIRST_SCATTERED, SECOND_STREAMED, SECOND_SCATTERED, STORED, TALLIES };
enum { LINE_BITS = 6, MOST_STREAMS = 64, RAMP = 12 };

typedef struct Block {
    struct Block *next, *next_touched;
    double pending[TALLIES];
    struct {
        struct Block *to;
        uint64_t taken;
    } exits[3]; /* a branch has two, and the last stands for any others */
    struct {
        uint32_t kind, size;
        double tallies[TALLIES];
        double usual_share;
        uint64_t start, usual_next, instructions;
    } record;
    uint8_t code[];
} Block;

typedef struct {
    uint64_t *lines; /* in each set, the last used comes first */
    uint32_t sets, ways;
} Cache;

static Block *blocks, *touched, *running;
static Cache first, second;
static uint64_t streams[MOST_STREAMS], last_line;
static uint32_t cores, stream_count, tasks;
static bool is_nested;
static double weight = 1, executed, task_began, fetched, fetched_before;
static struct {
    uint32_t kind, size;
    double loops, tasks, fetched; /* the lines that all the cores fetch from beyond their own caches */
} totals;

/* Moves `value` to the front, in place of one within `reach` of it, which it gives; or else of the last. */
static inline uint64_t promote(uint64_t *values, uint32_t count, uint64_t value, uint64_t reach) {
    uint64_t moved = value;
    for (uint32_t i = 0; i < count; i++) {
        const uint64_t here = values[i];
        values[i] = moved, moved = here;
        if (here - value + reach <= 2 * reach) return here;
    }
    return 0;
}

static inline bool holds(Cache *cache, uint64_t line) {
    return promote(cache->lines + (uint32_t)line % cache->sets * cache->ways, cache->ways, line, 0);
}

/* Counts the lines before this one in its run, up to RAMP. A stream holds that count below its last line. */
static inline unsigned run_before(uint64_t line) {
    const uint64_t found = promote(streams, stream_count, line << 8, (2 << 8) + RAMP);
    const unsigned length = !found ? 0 : (found & 0xff) + ((found & 0xff) < RAMP);
    return streams[0] += length, length;
}

static void on_access(unsigned processor, uint32_t access, uint64_t address, void *data) {
    (void)processor;
    const uint64_t line = address >> LINE_BITS;
    if (line == last_line || holds(&first, last_line = line)) return;
    const unsigned before = run_before(line);
    double *tallies = ((Block *)data)->pending;
    if (holds(&second, line)) {
        tallies[before ? FIRST_STREAMED : FIRST_SCATTERED] += weight;
        return;
    }
    const bool is_store = qemu_plugin_mem_is_store(access);
    tallies[before == RAMP ? SECOND_STREAMED : SECOND_SCATTERED] += weight;
    tallies[STORED] += weight * is_store, fetched += weight * (1 + is_store);
}

static void on_execution(unsigned processor, void *data) {
    (void)processor;
    Block *block = data;
    if (!block->pending[RUNS]) block->next_touched = touched, touched = block;
    block->pending[RUNS] += weight, executed += weight * block->record.instructions;
    if (running) {
        int way = 0;
        while (way < 2 && running->exits[way].to && running->exits[way].to != block) way++;
        running->exits[way].to = block, running->exits[way].taken++;
    }
    running = block;
}

static void on_translation(uint64_t plugin, void *translated) {
    (void)plugin;
    const size_t count = qemu_plugin_tb_n_insns(translated);
    Block *block = calloc(1, sizeof *block + 16 * count);
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        void *instruction = qemu_plugin_tb_get_insn(translated, i);
        memcpy(block->code + size, qemu_plugin_insn_data(instruction), qemu_plugin_insn_size(instruction));
        size += qemu_plugin_insn_size(instruction);
        qemu_plugin_register_vcpu_mem_cb(instruction, on_access, NO_REGISTERS, LOADS_AND_STORES, block);
    }
    block->record = (typeof(block->record)){EXECUTED, sizeof block->record - 8 + size, {0}, 0,
                                            qemu_plugin_tb_vaddr(translated), 0, count};
    block->next = blocks, blocks = block;
    qemu_plugin_register_vcpu_tb_exec_cb(translated, on_execution, NO_REGISTERS, block);
}

static void settle(double share) {
    for (; touched; touched = touched->next_touched)
        for (int i = 0; i < TALLIES; i++) touched->record.tallies[i] += share * touched->pending[i], touched->pending[i] = 0;
    executed = task_began = 0, weight = 1;
}

/* All tasks but the last are taken to be alike, and each goes to the core that is free first. */
static double busiest_share(void) {
    if (is_nested) return 1.0 / cores;
    if (tasks < 2) return 1;
    const double last = executed - task_began, usual = task_began / (tasks - 1);
    const double without_last = (tasks + cores - 2) / cores * usual, with_last = (tasks - 1) / cores * usual + last;
    return (without_last > with_last ? without_last : with_last) / executed;
}

static void empty(Cache *cache) { memset(cache->lines, 0, sizeof *cache->lines * cache->sets * cache->ways); }

static Cache new_cache(char **numbers) {
    const uint32_t bytes = strtol(*numbers, numbers, 10), ways = strtol(*numbers, numbers, 10);
    return (Cache){calloc(bytes >> LINE_BITS, sizeof(uint64_t)), (bytes >> LINE_BITS) / ways, ways};
}

__attribute__((constructor)) static void read_settings(void) {
    char *numbers = getenv("FARM_TRACED_CORE");
    first = new_cache(&numbers), second = new_cache(&numbers);
    stream_count = strtol(numbers, &numbers, 10), cores = strtol(numbers, &numbers, 10);
}

static void report(Block *block) {
    const typeof(&block->exits[0]) exits = block->exits, usual = exits + (exits[1].taken > exits[0].taken);
    if (usual->to) {
        block->record.usual_next = usual->to->record.start;
        block->record.usual_share = (double)usual->taken / (exits[0].taken + exits[1].taken + exits[2].taken);
    }
    write_all(1, &block->record, 8 + block->record.size);
}

static void on_event(uint32_t event, uint32_t value) {
    if (event == CALLING) {
        settle(0), fetched = 0, totals = (typeof(totals)){EXECUTED, sizeof totals - 8, 0, 0, 0};
        for (Block *block = blocks; block; block = block->next) memset(block->record.tallies, 0, sizeof block->pending);
    } else if (event == LOOP) {
        settle(1), tasks = value, is_nested = false, fetched_before = fetched;
        totals.loops++, totals.tasks += value;
    } else if (event == TASK) {
        weight = value, task_began = executed;
    } else if (event == NESTED_LOOP) {
        is_nested = true, totals.tasks += weight * value;
    } else if (event == LOOP_ENDED) {
        settle(busiest_share());
        /* The tasks that were skipped would have pushed the sample's lines out. */
        if (value && fetched - fetched_before > 2.0 * cores * second.sets * second.ways) empty(&first), empty(&second);
    } else if (event == RETURNED) {
        settle(1), totals.fetched = fetched;
        write_all(1, &totals, sizeof totals);
        for (Block *block = blocks; block; block = block->next)
            if (block->record.tallies[RUNS]) report(block);
    }
}

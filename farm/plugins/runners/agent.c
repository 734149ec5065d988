/* Runs on a device for as long as farm is connected. It keeps what it is sent in memory, starts programs, and passes
   bytes between them and its own stdin and stdout. devices/agent.py is the other end. */
#include "processor.h"
#include "start.h"

typedef struct {
    int file;
    short wanted, found;
} Watch;

int poll(Watch *, unsigned long, int), pipe(int[2]), fork(void), dup2(int, int), close(int), kill(int, int);
int creat(const char *, unsigned), open(const char *, int, ...), fcntl(int, int, ...), flock(int, int);
int unlink(const char *), execvp(const char *, char *const *), waitpid(int, int *, int), prctl(int, ...);
int sched_setaffinity(int, size_t, const void *), clock_gettime(int, long[2]);
intptr_t read(int, void *, size_t);
_Noreturn void _exit(int);

enum Order { BEAT, KEEP, SAVE, REMOVE, START, FEED, FEED_KEPT, LOCK, DISCARD };
enum Answer { ALIVE, GREETING, OUTPUT, ERRORS, ENDED, DONE };
enum { READABLE = 1, SET_FLAGS = 2, CLOSE_ON_EXEC = 1, KILL = 9, SIGNAL_ON_PARENTS_DEATH = 1, WITHOUT_WAITING = 4 };
enum { UNLOCK = 8 };
enum { PATIENCE_MS = 120000, PIECE = 1 << 18, MASK_BYTES = 128, SET_PIPE_SIZE = 1031 };

/* Some bytes that are kept, or a program that runs. */
typedef struct Item {
    struct Item *next;
    uint32_t number, size;
    char *bytes;
    int process, input, output, errors;
} Item;

static Item *items, *current; /* the program that was last addressed is the one that is listened to */

static void send(enum Answer answer, uint32_t number, const void *data, uint32_t size) {
    write_all(1, (uint32_t[]){answer, number, size}, 12);
    write_all(1, data, size);
}

static Item *find(uint32_t number) {
    Item *item = items;
    while (item && item->number != number) item = item->next;
    return item;
}

static Item *add(Item item) {
    item.next = items;
    return items = memcpy(malloc(sizeof item), &item, sizeof item);
}

/* Gives a program's status. One that has already ended keeps its own. */
static int discard(Item *item) {
    Item **link = &items;
    while (*link != item) link = &(*link)->next;
    *link = item->next;
    int status = 0;
    if (item->process) {
        kill(item->process, KILL), waitpid(item->process, &status, 0);
        close(item->input), close(item->output), close(item->errors);
    }
    if (item == current) current = NULL;
    free(item->bytes), free(item);
    return status;
}

static _Noreturn void leave(void) {
    while (items) discard(items);
    _exit(0);
}

/* A cable that is pulled may never close the connection, so a long silence counts as that. */
static void receive(void *into, size_t size) {
    for (intptr_t more, unanswered = 0; size; size -= more, into = (char *)into + more) {
        if (!poll(&(Watch){0, READABLE, 0}, 1, PATIENCE_MS) || (more = read(0, into, size)) <= 0) leave();
        if ((unanswered += more) >= PIECE) unanswered = 0, send(ALIVE, 0, NULL, 0);
    }
}

static bool pass_on(enum Answer answer, int file) {
    static char piece[PIECE];
    const intptr_t size = read(file, piece, sizeof piece);
    if (size > 0) send(answer, current->number, piece, size);
    return size > 0;
}

static void await_order(void) {
    while (current) {
        Watch watched[] = {{0, READABLE, 0}, {current->output, READABLE, 0}, {current->errors, READABLE, 0}};
        if (!poll(watched, 3, PATIENCE_MS)) leave();
        if (watched[0].found) return;
        if (watched[2].found && pass_on(ERRORS, current->errors)) continue;
        if (pass_on(OUTPUT, current->output)) continue;
        const uint32_t number = current->number;
        send(ENDED, number, &(int){discard(current)}, sizeof(int));
    }
}

static int unshared(int file) { return fcntl(file, SET_FLAGS, CLOSE_ON_EXEC), file; }

/* The payload is a mask of cores, and a shell's command. */
static void start(uint32_t number, char *payload) {
    int ends[3][2];
    for (int i = 0; i < 3; i++) pipe(ends[i]), unshared(ends[i][0]), unshared(ends[i][1]);
    const int process = fork();
    if (process < 0) leave();
    if (!process) {
#ifndef __APPLE__
        prctl(SIGNAL_ON_PARENTS_DEATH, (long)KILL);
        sched_setaffinity(0, MASK_BYTES, payload);
        for (int i = 0; i < 2; i++) fcntl(ends[i][0], SET_PIPE_SIZE, 1 << 20);
#endif
        dup2(ends[0][0], 0), dup2(ends[1][1], 1), dup2(ends[2][1], 2);
        execvp("sh", (char *[]){"sh", "-c", payload + MASK_BYTES, NULL});
        _exit(127);
    }
    close(ends[0][0]), close(ends[1][1]), close(ends[2][1]);
    current = add((Item){NULL, number, 0, NULL, process, ends[0][1], ends[1][0], ends[2][0]});
}

static bool save(const char *name, const Item *item) {
    const int file = creat(name, 0700);
    return file >= 0 && (write(file, item->bytes, item->size) == (intptr_t)item->size) & !close(file);
}

static int64_t now(void) {
    long time[2];
    clock_gettime(4, time); /* the raw monotonic clock, on Linux and on Apple's systems */
    return time[0] * 1000000000ll + time[1];
}

/* The best time of a chain of products. In silicon, one of vectors of floats takes about as long as one of integers.
   An emulator works them out lane by lane. */
#define CHAIN(Type, first, register)                                                        \
    ({                                                                                      \
        int64_t best = INT64_MAX;                                                           \
        for (int round = 0; round < 20; round++) {                                          \
            Type value = first, factor = first;                                             \
            const int64_t began = now();                                                    \
            _Pragma("clang loop unroll_count(16)") for (int step = 0; step < 8192; step++) { \
                __asm__ volatile("" : register(value), register(factor));                   \
                value *= factor;                                                            \
            }                                                                               \
            const int64_t taken = now() - began;                                            \
            best = taken < best ? taken : best;                                             \
        }                                                                                   \
        best;                                                                               \
    })

static void greet(void) {
#if defined(__x86_64__)
    typedef float Floats __attribute__((ext_vector_type(4)));
    const int64_t floats = CHAIN(Floats, 1, "+x");
#elif defined(__aarch64__)
    typedef float Floats __attribute__((ext_vector_type(4)));
    const int64_t floats = CHAIN(Floats, 1, "+w");
#else
    const int64_t floats = CHAIN(float, 1, "+t") * 2; /* it may have no vectors */
#endif
    struct {
        uint64_t floats, integers, extensions;
        char cores[MASK_BYTES];
    } facts = {floats, CHAIN(unsigned, 3, "+r"), ask_processor().present, {0}};
#ifndef __APPLE__
    sched_getaffinity(0, MASK_BYTES, facts.cores);
#endif
    send(GREETING, 0, &facts, sizeof facts);
}

int main(int count, char **words, char **environment) {
    (void)count, (void)environment;
    /* Every farm that reaches this device locks the same thing, whoever it logs in as. */
    const int root = unshared(open("/", 0));
    const bool can_lock = !flock(root, UNLOCK); /* a security policy may forbid it */
    unlink(words[0]);
    greet();
    for (;;) {
        struct {
            uint32_t order, number, size;
        } head;
        await_order();
        receive(&head, sizeof head);
        char *payload = malloc(head.size + 1);
        if (!payload) write_all(2, "out of memory\n", 14), leave();
        receive(payload, head.size), payload[head.size] = 0;
        Item *const item = find(head.number);
        const Item *fed = &(Item){.size = head.size, .bytes = payload};
        switch (head.order) {
        case BEAT: send(head.number ? DONE : ALIVE, head.number, NULL, 0); break;
        case KEEP: add((Item){.number = head.number, .size = head.size, .bytes = payload}), payload = NULL; break;
        case SAVE: send(DONE, head.number, &(bool){save(payload, item)}, 1); break;
        case REMOVE: unlink(payload); break;
        case START: start(head.number, payload); break;
        case FEED_KEPT: fed = find(*(uint32_t *)payload); __attribute__((fallthrough));
        case FEED:
            if ((current = item)) write_all(item->input, fed->bytes, fed->size);
            break;
        case LOCK: send(DONE, head.number, &(bool){!can_lock || !flock(root, *payload | WITHOUT_WAITING)}, 1); break;
        case DISCARD:
            if (item) discard(item);
        }
        free(payload);
    }
}

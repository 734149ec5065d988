/* Tracing: a line of text for each event, or Halide's binary packets once there is a trace file. */
#include "system.h"

enum { UNDECIDED = -1 };

static Lock trace_lock;
static int trace_descriptor = UNDECIDED; /* 0 for text */
static int32_t last_event;

WEAK void halide_set_trace_file(int descriptor) { STORE(trace_descriptor, descriptor); }

#if HAS_THREADS
static void *trace_file;

WEAK int halide_get_trace_file(void *user_context) {
    if (LOAD(trace_descriptor) != UNDECIDED) return LOAD(trace_descriptor);
    const char *path = getenv("HL_TRACE_FILE");
    lock(&trace_lock);
    if (path && !trace_file) trace_file = fopen(path, "ab");
    const int descriptor = trace_file ? fileno(trace_file) : 0;
    STORE(trace_descriptor, descriptor);
    unlock(&trace_lock);
    if (path && !descriptor) FAIL(generic_error, "Failed to open the trace file %s", STRING(path));
    return descriptor;
}

WEAK int halide_shutdown_trace(void) {
    void *file = SWAP(trace_file, NULL);
    if (!file) return 0;
    STORE(trace_descriptor, UNDECIDED);
    return fclose(file);
}
#else
WEAK int halide_get_trace_file(void *user_context) {
    return (void)user_context, trace_descriptor == UNDECIDED ? 0 : trace_descriptor;
}
WEAK int halide_shutdown_trace(void) { return 0; }
#endif

static void write_packet(int descriptor, const struct halide_trace_event_t *event, int32_t id) {
    struct {
        uint32_t size;
        int32_t id;
        struct halide_type_t type;
        int32_t event, parent_id, value_index, dimensions;
    } head = {0, id, event->type, event->event, event->parent_id, event->value_index, event->dimensions};
    const char *tag = event->trace_tag ? event->trace_tag : "";
    const struct {
        const void *data;
        size_t bytes;
    } parts[] = {
        {&head, sizeof head},
        {event->coordinates, event->dimensions * sizeof(int32_t)},
        {event->value, event->type.lanes * element_bytes(event->type)},
        {event->func, strlen(event->func) + 1},
        {tag, strlen(tag) + 1},
    };
    const size_t count = sizeof parts / sizeof *parts;
    for (size_t i = 0; i < count; i++) head.size += parts[i].bytes;
    head.size = (head.size + 3) & ~3u;
    char *packet = malloc(head.size), *end = packet;
    if (!packet) return;
    memset(packet, 0, head.size);
    for (size_t i = 0; i < count; end += parts[i++].bytes)
        if (parts[i].data) memcpy(end, parts[i].data, parts[i].bytes);
    lock(&trace_lock);
    write_all(descriptor, packet, head.size);
    unlock(&trace_lock);
    free(packet);
}

static void add_element(Text *text, struct halide_type_t type, const char *element) {
    const int spare = 64 - 8 * element_bytes(type);
    uint64_t bits = 0;
    memcpy(&bits, element, element_bytes(type));
    if (type.code == halide_type_int) add_signed(text, (int64_t)(bits << spare) >> spare);
    else if (type.code == halide_type_uint) add_unsigned(text, bits);
    else if (type.code == halide_type_handle) add_pointer(text, bits);
    else if (type.bits == 64) add_float(text, bits, 11, 52, true);
    else if (type.bits == 32 || type.code == halide_type_bfloat) add_float(text, bits, 8, type.bits - 9, false);
    else add_float(text, bits, 5, 10, false);
}

/* Store f.0(<0, 1>, <5, 5>) = <0.000000, 2.000000> */
static void print_event(void *user_context, const struct halide_trace_event_t *event) {
    static const char titles[][18] = {"Load",    "Store",       "Begin realization", "End realization",
                                      "Produce", "End produce", "Consume",           "End consume",
                                      "Begin pipeline", "End pipeline", "Tag"};
    const int lanes = event->type.lanes;
    const bool is_vector = lanes > 1;
    Text text;
    text.length = 0;
    add_format(&text, is_vector ? "%s %s.%i(<" : "%s %s.%i(",
               (uint64_t[]){STRING(titles[event->event]), STRING(event->func), event->value_index});
    for (int i = 0, lane = 0; i < event->dimensions; i++, lane = lane + 1 < lanes ? lane + 1 : 0) {
        if (i) add_string(&text, is_vector && !lane ? ">, <" : ", ");
        add_signed(&text, event->coordinates[i]);
    }
    add_string(&text, is_vector ? ">)" : ")");
    if (event->event == halide_trace_load || event->event == halide_trace_store) {
        add_string(&text, is_vector ? " = <" : " = ");
        for (int i = 0; i < lanes; i++) {
            if (i) add_string(&text, ", ");
            add_element(&text, event->type, (const char *)event->value + i * element_bytes(event->type));
        }
        if (is_vector) add_character(&text, '>');
    }
    if (event->trace_tag && *event->trace_tag)
        add_format(&text, " tag = \"%s\"", (uint64_t[]){STRING(event->trace_tag)});
    add_character(&text, '\n');
    halide_print(user_context, finished(&text));
}

WEAK int32_t halide_default_trace(void *user_context, const struct halide_trace_event_t *event) {
    const int32_t id = FETCH(add, last_event, 1) + 1;
    const int descriptor = halide_get_trace_file(user_context);
    if (descriptor > 0) write_packet(descriptor, event, id);
    else print_event(user_context, event);
    return id;
}

HOOK(halide_trace_t, trace_hook, halide_set_custom_trace, halide_default_trace)

WEAK int32_t halide_trace(void *user_context, const struct halide_trace_event_t *event) {
    return LOAD(trace_hook)(user_context, event);
}

WEAK int farm_trace(void *user_context, const char *func, int event, int code, int bits, int lanes, int value_index,
                    void *value, int32_t *coordinates, int dimensions, int parent, const char *tag) {
    Text text; /* a tag has no coordinates: any numbers belong to its text */
    if (event == halide_trace_tag && dimensions) {
        text.length = 0;
        add_string(&text, tag);
        for (int i = 0; i < dimensions; i++) add_character(&text, ' '), add_signed(&text, coordinates[i]);
        tag = finished(&text), dimensions = 0;
    }
    const struct halide_trace_event_t record = {
        func, value, coordinates, tag, {code, bits, lanes}, event, parent, value_index, dimensions};
    return halide_trace(user_context, &record);
}

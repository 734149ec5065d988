/* The DSP's half of the stand-in: a process that loads skeletons, and calls them on the buffers that it is lent. */
#include "dsp_link.h"
#include "dsp_loader.h"

static struct {
    Order order;
    RemoteArgument arguments[MOST_ARGUMENTS + 1];
    Answer answer;
} serving;

__attribute__((used)) static void invoke(void) {
    const Order *order = &serving.order;
    const Module *module = (Module *)order->module;
    RemoteArgument *handle = serving.arguments + INPUTS_OF(order->shape) + OUTPUTS_OF(order->shape);
    handle->handle = order->handle;
    read(COUNTER, (void *)TOTAL, 0);
    serving.answer.status = module->entry(order->handle, order->shape, serving.arguments);
    read(COUNTER, (void *)TOTAL, 0);
    serving.answer.handle = handle->handle;
    if (own_unit()) abort();
}

/* A thread of FastRPC's has only the stack that the host asked for. */
void invoke_on(char *stack_end);
__asm__(".text\n.p2align 4\ninvoke_on: allocframe(#0)\n r29 = r0\n call invoke\n dealloc_return\n");

static void serve(const Mapping *mappings, int count) {
    static char *stack_end;
    char *starts[count + 1], *made[count + 1];
    for (int i = 0; i < count; i++) {
        bool is_writable = false;
        starts[i] = made[i] = NULL;
        for (int j = 0; j < count; j++) {
            if (mappings[j].first_granule != mappings[i].first_granule) continue;
            is_writable |= j >= (int)INPUTS_OF(serving.order.shape);
            if (j < i) starts[i] = starts[j];
        }
        if (!starts[i]) {
            const size_t bytes = (mappings[i].granules + 2) * GRANULE;
            if (!(made[i] = map_pages(bytes)) || mprotect(made[i], bytes, 0)) abort();
            if (!(starts[i] = map_memory(made[i] + GRANULE, &mappings[i], is_writable))) abort();
        }
        serving.arguments[i] = (RemoteArgument){{mappings[i].bytes ? starts[i] + mappings[i].offset : NULL, mappings[i].bytes}};
    }
    serving.answer = (Answer){0};
    if (serving.order.kind == INVOKE) invoke_on(stack_end = stack_end ?: guarded_stack(serving.order.stack_bytes));
    if (serving.order.kind == UNLOAD_MODULE) unload((Module *)serving.order.module);
    if (serving.order.kind == LOAD_MODULE) {
        const RemoteArgument *file = serving.arguments;
        serving.answer.module = (uintptr_t)load(file->start, file->bytes, file[1].start);
        serving.answer.status = serving.answer.module ? 0 : FROM_DSP + UNABLE_TO_LOAD;
    }
    for (int i = 0; i < count; i++)
        if (made[i]) munmap(made[i], (mappings[i].granules + 2) * GRANULE);
}

/* Ends a skeleton that is still running when its host has gone. */
static void outlive_nothing(void *unused) { read(LIFELINE, &unused, 1), call(EXIT, 0, 0, 0); }

int farm_harness_main(void) {
    static Mapping mappings[MOST_ARGUMENTS];
    if (is_same(getenv("HL_NUM_THREADS") ?: "", "1")) units = 1;
    spawn_on(guarded_stack(GRANULE), outlive_nothing, NULL);
    while (read_all(0, &serving.order, sizeof serving.order)) {
        const int count = INPUTS_OF(serving.order.shape) + OUTPUTS_OF(serving.order.shape);
        if (!read_all(0, mappings, count * sizeof *mappings)) break;
        serve(mappings, count);
        const struct {
            uint32_t kind, bytes;
            Answer answer;
        } record = {SERVED, sizeof record.answer, serving.answer};
        write_all(1, &record, sizeof record);
    }
    return 0;
}

/* A qemu plugin that totals the instructions which the emulated program executes; on Hexagon, qemu's instructions are
   packets. The program must have one thread. */
#include "qemu_plugin.h"

static struct {
    uint32_t kind, bytes;
    uint64_t total;
} record = {EXECUTED, sizeof record.total, 0};

static void on_translation(uint64_t plugin, void *block) {
    (void)plugin;
    qemu_plugin_register_vcpu_tb_exec_inline(block, ADD, &record.total, qemu_plugin_tb_n_insns(block));
}

static void on_event(uint32_t event, uint32_t value) {
    if (event == TOTAL && !value) write_all(1, &record, sizeof record);
}

/* A qemu plugin that totals the instructions which the emulated program executes; on Hexagon, qemu's instructions are
   packets. The program must have one thread. Distributions ship no header, so version 1 of the interface is declared
   here. */
#include "records.h"
#include "system.h"

typedef void OnTranslation(uint64_t plugin, void *block);
typedef void OnSystemCall(uint64_t plugin, unsigned processor, int64_t number, uint64_t first, uint64_t second,
                          uint64_t third, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, OnTranslation *);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t plugin, OnSystemCall *);
void qemu_plugin_register_vcpu_tb_exec_inline(void *block, int operation, void *total, uint64_t amount);
size_t qemu_plugin_tb_n_insns(const void *block);
enum { ADD = 0 };

int qemu_plugin_version = 1;

static struct {
    uint32_t kind, bytes;
    uint64_t total;
} record = {EXECUTED, sizeof record.total, 0};

static void on_translation(uint64_t plugin, void *block) {
    (void)plugin;
    qemu_plugin_register_vcpu_tb_exec_inline(block, ADD, &record.total, qemu_plugin_tb_n_insns(block));
}

static void on_system_call(uint64_t plugin, unsigned processor, int64_t number, uint64_t first, uint64_t second,
                           uint64_t third, uint64_t d, uint64_t e, uint64_t f, uint64_t g, uint64_t h) {
    (void)plugin, (void)processor, (void)number, (void)d, (void)e, (void)f, (void)g, (void)h;
    if (first == COUNTER && !second && !third) write_all(1, &record, sizeof record);
}

int qemu_plugin_install(uint64_t plugin, const void *information, int count, char **arguments) {
    (void)information, (void)count, (void)arguments;
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
    qemu_plugin_register_vcpu_syscall_cb(plugin, on_system_call);
    return 0;
}

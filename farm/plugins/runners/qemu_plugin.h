/* Version 1 of qemu's interface for plugins, of which distributions ship no header. */
#pragma once
#include "records.h"
#include "system.h"

typedef void OnTranslation(uint64_t plugin, void *block);
typedef void OnSystemCall(uint64_t plugin, unsigned processor, int64_t number, uint64_t, uint64_t, uint64_t, uint64_t,
                          uint64_t, uint64_t, uint64_t, uint64_t);
typedef void OnExecution(unsigned processor, void *data);
typedef void OnAccess(unsigned processor, uint32_t access, uint64_t address, void *data);
enum { ADD = 0, NO_REGISTERS = 0, LOADS_AND_STORES = 3 };

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, OnTranslation *);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t plugin, OnSystemCall *);
void qemu_plugin_register_vcpu_tb_exec_inline(void *block, int operation, void *total, uint64_t amount);
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, OnExecution *, int registers, void *data);
void qemu_plugin_register_vcpu_mem_cb(void *instruction, OnAccess *, int registers, int kinds, void *data);
size_t qemu_plugin_tb_n_insns(const void *block);
uint64_t qemu_plugin_tb_vaddr(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
const void *qemu_plugin_insn_data(const void *instruction);
size_t qemu_plugin_insn_size(const void *instruction);
bool qemu_plugin_mem_is_store(uint32_t access);

int qemu_plugin_version = 1;

/* A plugin defines these two. `on_event` gets the other two arguments of each read from COUNTER. */
static OnTranslation on_translation;
static void on_event(uint32_t event, uint32_t value);

static void on_system_call(uint64_t plugin, unsigned processor, int64_t number, uint64_t first, uint64_t second,
                           uint64_t third, uint64_t d, uint64_t e, uint64_t f, uint64_t g, uint64_t h) {
    (void)plugin, (void)processor, (void)number, (void)d, (void)e, (void)f, (void)g, (void)h;
    if (first == COUNTER) on_event(second, third);
}

int qemu_plugin_install(uint64_t plugin, const void *information, int count, char **arguments) {
    (void)information, (void)count, (void)arguments;
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
    qemu_plugin_register_vcpu_syscall_cb(plugin, on_system_call);
    return 0;
}

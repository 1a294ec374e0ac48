/* A plugin for qemu 7.2 that counts guest instructions, and prints the count at each getppid(). */
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>

/* Debian ships no qemu-plugin.h. */
typedef uint64_t plugin_id;
struct block;
size_t qemu_plugin_tb_n_insns(const struct block *);
void qemu_plugin_register_vcpu_tb_trans_cb(plugin_id, void (*)(plugin_id, struct block *));
void qemu_plugin_register_vcpu_tb_exec_inline(struct block *, int operation, void *counter, uint64_t amount);
void qemu_plugin_register_vcpu_syscall_ret_cb(plugin_id, void (*)(plugin_id, unsigned, int64_t, int64_t));

enum { INLINE_ADD = 0, AARCH64_GETPPID = 173 };

int qemu_plugin_version = 1;
static uint64_t instructions;

static void on_translation(plugin_id id, struct block *block) {
    qemu_plugin_register_vcpu_tb_exec_inline(block, INLINE_ADD, &instructions, qemu_plugin_tb_n_insns(block));
}

static void on_system_call(plugin_id id, unsigned cpu, int64_t number, int64_t result) {
    if (number == AARCH64_GETPPID) {
        printf("instructions %" PRIu64 "\n", instructions);
        fflush(stdout);
    }
}

int qemu_plugin_install(plugin_id id, const void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    qemu_plugin_register_vcpu_syscall_ret_cb(id, on_system_call);
    return 0;
}

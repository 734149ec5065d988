/* Around a pipeline's call, on a system where a thread must ask for the vector unit. */
#include "system.h"

#ifdef FARM_QURT
WEAK int farm_take_vector_unit(void *user_context) {
    const int status = qurt_hvx_lock(VECTORS_OF_128_BYTES);
    return status ? FAIL(generic_error, "qurt_hvx_lock failed with status %i", status) : 0;
}

WEAK void farm_give_back_vector_unit(void) { qurt_hvx_unlock(); }

/* Waits for this thread's scatters, given an aligned address in VTCM. The runtime is built without HVX, so the words
   stand for `vmem(r0+#0):scatter_release` and `v0 = vmem(r0+#0)`. */
WEAK __attribute__((naked)) void farm_finish_scatter(void) {
    __asm__(".word 0x2820c028\n.word 0x2800c000\njumpr r31");
}
#endif

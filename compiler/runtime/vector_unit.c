/* Around a pipeline's call, on a system where a thread must ask for the vector unit. */
#include "system.h"

#ifdef FARM_QURT
WEAK int farm_take_vector_unit(void *user_context) {
    const int status = qurt_hvx_lock(VECTORS_OF_128_BYTES);
    return status ? FAIL(generic_error, "qurt_hvx_lock failed with status %i", status) : 0;
}

WEAK void farm_give_back_vector_unit(void) { qurt_hvx_unlock(); }
#endif

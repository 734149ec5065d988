/* What a runtime with a DSP asks of the C library beyond bare_system.h. The one library that opens is as_fastrpc.c, which
   is linked in. */
#include "dsp_link.h"

void remote_handle64_open(void), remote_handle64_invoke(void), remote_handle64_close(void);
void remote_session_control(void), remote_handle_control(void), rpcmem_alloc(void), rpcmem_free(void);

void *dlopen(const char *name, int flags) {
    return (void)flags, is_same(name, "libcdsprpc.so") ? (void *)dlopen : NULL;
}

char *dlerror(void) { return NULL; }

void *dlsym(void *library, const char *name) {
#define OFFER(symbol) if (is_same(name, #symbol)) return symbol
    OFFER(remote_handle64_open);
    OFFER(remote_handle64_invoke);
    OFFER(remote_handle64_close);
    OFFER(remote_session_control);
    OFFER(remote_handle_control);
    OFFER(rpcmem_alloc);
    OFFER(rpcmem_free);
    return (void)library, NULL;
}

int pthread_mutex_lock(int *mutex) {
    while (SWAP(*mutex, 1)) sleep_while(mutex, 1);
    return 0;
}

int pthread_mutex_unlock(int *mutex) { return STORE(*mutex, 0), wake(mutex, 1), 0; }

unsigned getuid(void) { return syscall(sizeof(long) == 8 ? 174 : 199, 0L, 0L, 0L, 0L); }

char *strstr(const char *text, const char *part) {
    for (; strlen(text) >= strlen(part); text++)
        if (!memcmp(text, part, strlen(part))) return (char *)text;
    return NULL;
}

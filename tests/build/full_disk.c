/* Preloaded, it fails every write below the folder $FULL_DISK while that holds a file named `full`. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_full(int file) {
    const char *folder = getenv("FULL_DISK");
    char name[4096], path[4096] = {0};
    if (!folder) return 0;
    snprintf(name, sizeof name, "/proc/self/fd/%d", file);
    if (readlink(name, path, sizeof path - 1) < 0 || strncmp(path, folder, strlen(folder))) return 0;
    snprintf(name, sizeof name, "%s/full", folder);
    return access(name, F_OK) ? 0 : (errno = ENOSPC);
}

ssize_t write(int file, const void *data, size_t bytes) {
    return is_full(file) ? -1 : syscall(SYS_write, file, data, bytes);
}

ssize_t pwrite64(int file, const void *data, size_t bytes, off64_t at) {
    return is_full(file) ? -1 : syscall(SYS_pwrite64, file, data, bytes, at);
}

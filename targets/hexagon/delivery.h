/* Puts a skeleton where the DSP's loader will find it. That loader asks this process for the file, and FastRPC looks in
   the folders that a variable lists. So an app need neither unpack its libraries nor set a path. */
#pragma once
#include "system.h"

int setenv(const char *, const char *, int);
char *strstr(const char *, const char *);
unsigned getuid(void);

#ifdef __arm__
enum { SYS_mkdirat = 323, SYS_unlinkat = 328, SYS_renameat = 329, SYS_fchmod = 94, SYS_fchown = 207, SYS_gettid = 224 };
#else
enum { SYS_mkdirat = 34, SYS_unlinkat = 35, SYS_renameat = 38, SYS_fchmod = 52, SYS_fchown = 55, SYS_gettid = 178 };
#endif
enum { HERE = -100, FOLDER_ITSELF = 040000 | 0100000 | 02000000, NEW_FILE = 01 | 0100 | 01000 | 02000000 };
enum { LONGEST_BASE = 400, USERS_APART = 100000 };

/* What older releases search only while the variable is unset. */
#define SYSTEM_FOLDERS "/vendor/lib/rfsa/adsp;/vendor/dsp/cdsp;/vendor/dsp;/system/lib/rfsa/adsp;/usr/lib/rfsa/adsp;/dsp"

typedef struct {
    long folder; /* open, or negative */
    char path[LONGEST_BASE + 32];
} Delivery;

static char *append_number(char *end, unsigned number) {
    if (number > 9) end = append_number(end, number / 10);
    *end++ = '0' + number % 10;
    return *end = 0, end;
}

/* Only its owner can give a folder to this user and set its mode, so no one else can put code in it. */
static bool deliver_under(const char *base, Delivery *made, const char *name, const void *bytes, size_t count) {
    if (!base || *base != '/' || strlen(base) > LONGEST_BASE || strstr(base, ";")) return false;
    append_number(append_text(append_text(made->path, base), "/farm-dsp-"), getuid());
    syscall(SYS_mkdirat, (long)HERE, made->path, 0700L, 0L);
    const long folder = syscall(SYS_openat, (long)HERE, made->path, (long)FOLDER_ITSELF, 0L);
    if (folder < 0) return false;
    char partial[16];
    append_number(partial, syscall(SYS_gettid, 0L, 0L, 0L, 0L));
    const bool is_ours =
        !syscall(SYS_fchown, folder, (long)getuid(), -1L, 0L) && !syscall(SYS_fchmod, folder, 0700L, 0L, 0L);
    const long file = is_ours ? syscall(SYS_openat, folder, partial, (long)NEW_FILE, 0600L) : -1;
    if (file >= 0) {
        for (intptr_t done; count && (done = write(file, bytes, count)) > 0; count -= done)
            bytes = (const char *)bytes + done;
        const bool is_whole = !syscall(SYS_close, file, 0L, 0L, 0L) && !count;
        if (is_whole && !syscall(SYS_renameat, folder, partial, folder, name)) return made->folder = folder, true;
        syscall(SYS_unlinkat, folder, partial, 0L, 0L);
    }
    return syscall(SYS_close, folder, 0L, 0L, 0L), false;
}

/* An Android app's process is named for its package, and perhaps then `:service`. */
static const char *cache_of_app(char path[LONGEST_BASE]) {
    char process[256], *end = append_number(append_text(path, "/data/user/"), getuid() / USERS_APART);
    *end++ = '/';
    for (const char *next = read_text("/proc/self/cmdline", process, sizeof process); *next && *next != ':';)
        *end++ = *next++;
    return append_text(end, "/cache"), path;
}

/* Ours goes last, so that a signed copy in a folder of the program's is found first. */
static void add_to_path(const char *variable, const char *otherwise, const char *folder) {
    const char *listed = getenv(variable) ?: otherwise;
    char *longer = listed && !strstr(listed, folder) ? malloc(strlen(listed) + strlen(folder) + 2) : NULL;
    if (!longer) return;
    append_text(append_text(append_text(longer, listed), ";"), folder);
    setenv(variable, longer, 1);
    free(longer);
}

static Delivery deliver(const char *name, const void *bytes, size_t count) {
    Delivery made = {.folder = -1};
    char cache[LONGEST_BASE];
    const char *bases[] = {getenv("TMPDIR"), cache_of_app(cache), "/data/local/tmp", "/tmp"};
    for (size_t i = 0; i < sizeof bases / sizeof *bases && !deliver_under(bases[i], &made, name, bytes, count);) i++;
    if (made.folder < 0) return made;
    add_to_path("ADSP_LIBRARY_PATH", SYSTEM_FOLDERS, made.path);
    add_to_path("DSP_LIBRARY_PATH", NULL, made.path); /* which, if it is set, is read instead */
    return made;
}

/* The loader keeps a copy. The folder stays, lest another user make one of that name while it is on the path. */
static void withdraw(const Delivery *made, const char *name) {
    if (made->folder < 0) return;
    syscall(SYS_unlinkat, made->folder, name, 0L, 0L);
    syscall(SYS_close, made->folder, 0L, 0L, 0L);
}

/* Loads a shared object by the rules that the DSP's loader is known to have, and gives it only what that system has. */
#pragma once
#include "dsp_link.h"
#include "qurt_calls.h"

enum { PAGE = 4096, SHARED_OBJECT = 3, HEXAGON = 164, LOADED = 1, DYNAMIC = 2, EXECUTABLE = 1, CHANGEABLE = 2 };
enum { NEEDED = 1, JUMPS_BYTES = 2, HASH = 4, STRINGS = 5, SYMBOLS = 6, RELOCATIONS = 7, RELOCATIONS_BYTES = 8,
       TEXT_RELOCATIONS = 22, JUMPS = 23, FINISHERS = 26, FINISHERS_BYTES = 28, TAGS = 32, ABI_VERSION = 0x70000001 };
enum { ABSOLUTE = 6, GLOBAL_DATA = 33, JUMP_SLOT = 34, RELATIVE = 35 };

typedef struct {
    uint8_t identity[16];
    uint16_t type, machine;
    uint32_t version, entry, segments, sections, flags;
    uint16_t bytes, segment_bytes, segment_count;
} FileHeader;

typedef struct {
    uint32_t type, offset, address, physical, file_bytes, bytes, flags, alignment;
} Segment;

typedef struct {
    uint32_t name, value, bytes;
    uint8_t kind, visibility;
    uint16_t section;
} Symbol;

typedef struct {
    uint32_t address, symbol_and_type, addend;
} Relocation;

typedef struct {
    char *base;
    uint32_t bytes, tags[TAGS];
    int (*entry)(uint64_t, uint32_t, RemoteArgument *);
} Module;

static bool has_voted;

static int HAP_power_set(void *client, const uint32_t *request) {
    const uint8_t corner = request[5];
    if (!client || request[0] != 7 || corner > 6) return -2;
    write_all(2, (char[]){'v', 'o', 't', 'e', ' ', '0' + corner, '\n'}, 7);
    return has_voted = true, 0;
}

/* Vector code must not run before the DSP has been asked for power. */
static int lock_if_powered(int mode) { return has_voted ? qurt_hvx_lock(mode) : FAILED; }

/* A Func that is never computed would pass its check if its memory still held the values of an earlier call. One that
   is counted has a single thread, and must not pay for this. */
static void *poisoned_malloc(size_t bytes) {
    volatile uint64_t *block = malloc(bytes);
    for (size_t at = 0; block && at < bytes / 8 && at < 1 << 17; at++) block[at] = 0x5b5b5b5b5b5b5b5b;
    return (void *)block;
}

static void *provided(const char *name) {
#define AS(symbol, function) if (is_same(name, #symbol)) return function
#define OFFER(symbol) AS(symbol, symbol)
    AS(malloc, units > 1 ? poisoned_malloc : malloc); AS(qurt_hvx_lock, lock_if_powered);
    OFFER(free); OFFER(memcpy); OFFER(memmove); OFFER(memset); OFFER(memcmp); OFFER(strlen); OFFER(abort);
    OFFER(qurt_hvx_get_units); OFFER(qurt_hvx_unlock); OFFER(qurt_thread_create); OFFER(qurt_thread_join);
    OFFER(qurt_thread_exit); OFFER(qurt_mutex_init); OFFER(qurt_mutex_lock); OFFER(qurt_mutex_unlock);
    OFFER(qurt_cond_init); OFFER(qurt_cond_wait); OFFER(qurt_cond_broadcast);
    OFFER(HAP_debug); OFFER(HAP_power_set); OFFER(HAP_request_VTCM); OFFER(HAP_release_VTCM);
    return NULL;
}

static bool refuse(const char *reason, const char *name) {
    const char *parts[] = {"The DSP's loader refuses a library: ", reason, name, "\n"};
    for (int i = 0; i < 4; i++) write_all(2, parts[i], strlen(parts[i]));
    return false;
}

static bool relocate(Module *module, uint32_t table, uint32_t bytes) {
    const Symbol *symbols = (Symbol *)(module->base + module->tags[SYMBOLS]);
    for (const Relocation *each = (void *)(module->base + table); bytes; each++, bytes -= sizeof *each) {
        const uint32_t type = each->symbol_and_type & 255;
        const Symbol *symbol = &symbols[each->symbol_and_type >> 8];
        const char *name = module->base + module->tags[STRINGS] + symbol->name;
        if (type != ABSOLUTE && type != GLOBAL_DATA && type != JUMP_SLOT && type != RELATIVE)
            return refuse("it has a relocation of an unknown type", "");
        char *value = type == RELATIVE ? module->base : symbol->section ? module->base + symbol->value : provided(name);
        if (!value) return refuse("nothing defines ", name);
        *(char **)(module->base + each->address) = value + each->addend;
    }
    return true;
}

static bool place(Module *module, const char *file, size_t bytes, const char *entry) {
    const FileHeader *header = (const void *)file;
    if (bytes < sizeof *header || memcmp(file, "\177ELF\1\1", 6) || header->type != SHARED_OBJECT ||
        header->machine != HEXAGON || header->segments + header->segment_count * sizeof(Segment) > bytes)
        return refuse("it is no shared object for Hexagon", "");
    const Segment *first = (const void *)(file + header->segments), *past = first + header->segment_count;
    for (const Segment *each = first; each < past; each++) {
        if (each->type != LOADED) continue;
        if (each->offset + each->file_bytes > bytes) return refuse("it is cut short", "");
        if (each->offset % PAGE || each->address % PAGE) return refuse("a segment starts within a page", "");
        if (each->flags & EXECUTABLE && each->flags & CHANGEABLE) return refuse("its code is writable", "");
        module->bytes = each->address + each->bytes;
    }
    if (!(module->base = map_pages(module->bytes)) || mprotect(module->base, module->bytes, 7)) abort();
    uint32_t version = 0, *const tags = module->tags;
    for (const Segment *each = first; each < past; each++) {
        if (each->type == LOADED) memcpy(module->base + each->address, file + each->offset, each->file_bytes);
        for (const uint32_t *tag = (const void *)(file + each->offset); each->type == DYNAMIC && *tag; tag += 2) {
            if (*tag == NEEDED || *tag == TEXT_RELOCATIONS) return refuse("it needs a library, or changes its code", "");
            if (*tag == ABI_VERSION) version = tag[1];
            else if (*tag < TAGS) tags[*tag] = tag[1];
        }
    }
    if (version != 3 || !tags[HASH]) return refuse("it lacks DT_HEXAGON_VER 3 or DT_HASH", "");
    if (!relocate(module, tags[RELOCATIONS], tags[RELOCATIONS_BYTES]) || !relocate(module, tags[JUMPS], tags[JUMPS_BYTES]))
        return false;
    for (const Segment *each = first; each < past && getauxval(6) == PAGE; each++)
        if (each->type == LOADED) mprotect(module->base + each->address, each->bytes, each->flags & EXECUTABLE ? 5 : 3);
    const Symbol *symbols = (Symbol *)(module->base + tags[SYMBOLS]);
    for (uint32_t i = 1, count = ((uint32_t *)(module->base + tags[HASH]))[1]; i < count; i++)
        if (symbols[i].section && is_same(module->base + tags[STRINGS] + symbols[i].name, entry))
            module->entry = (void *)(module->base + symbols[i].value);
    return module->entry || refuse("it does not export ", entry);
}

static void discard(Module *module) {
    if (module->base) munmap(module->base, module->bytes);
    free(module);
}

static Module *load(const char *file, size_t bytes, const char *entry) {
    Module *module = memset(malloc(sizeof *module), 0, sizeof *module);
    return place(module, file, bytes, entry) ? module : (discard(module), NULL);
}

static void unload(Module *module) {
    void (**finishers)(void) = (void *)(module->base + module->tags[FINISHERS]);
    for (uint32_t i = module->tags[FINISHERS_BYTES] / sizeof *finishers; i--;) finishers[i]();
    discard(module);
}

/* The memory and string functions of a C library, for where there is none: a wasm module, or a program made to run
   under an emulator. Never part of a static library. */
#pragma once
#include "system.h"

/* At least `*bytes` of fresh memory, which it sets to the amount given; or null. The includer defines it. */
static void *more_memory(size_t *bytes);

/* The unit of allocation, and the header of each block. */
typedef struct Chunk {
    struct Chunk *next;
    size_t units;
} __attribute__((aligned(16))) Chunk;

static Chunk *free_chunks; /* in order of address */
static Lock chunk_lock;

static void give_back(Chunk *chunk) {
    Chunk *before = NULL, *after = free_chunks;
    for (; after && after < chunk; after = after->next) before = after;
    *chunk = chunk + chunk->units == after ? (Chunk){after->next, chunk->units + after->units}
                                           : (Chunk){after, chunk->units};
    if (before && before + before->units == chunk) *before = (Chunk){chunk->next, before->units + chunk->units};
    else *(before ? &before->next : &free_chunks) = chunk;
}

static Chunk *first_fit(size_t units) {
    for (Chunk **link = &free_chunks, *chunk; (chunk = *link); link = &chunk->next) {
        if (chunk->units < units) continue;
        if (chunk->units > units) chunk[units] = (Chunk){chunk->next, chunk->units - units};
        *link = chunk->units > units ? chunk + units : chunk->next;
        chunk->units = units;
        return chunk;
    }
    return NULL;
}

void *malloc(size_t bytes) {
    if (bytes > SIZE_MAX / 2) return NULL;
    const size_t units = (bytes + sizeof(Chunk) - 1) / sizeof(Chunk) + 1;
    size_t fresh_bytes = units * sizeof(Chunk);
    lock(&chunk_lock);
    Chunk *chunk = first_fit(units);
    if (!chunk && (chunk = more_memory(&fresh_bytes))) {
        chunk->units = fresh_bytes / sizeof(Chunk);
        give_back(chunk);
        chunk = first_fit(units);
    }
    unlock(&chunk_lock);
    return chunk ? chunk + 1 : NULL;
}

void free(void *block) {
    if (!block) return;
    lock(&chunk_lock);
    give_back((Chunk *)block - 1);
    unlock(&chunk_lock);
}

void *memmove(void *to, const void *from, size_t bytes) {
    char *target = to;
    const char *source = from;
    if (target < source)
        for (size_t i = 0; i < bytes; i++) target[i] = source[i];
    else
        while (bytes--) target[bytes] = source[bytes];
    return to;
}

void *memcpy(void *to, const void *from, size_t bytes) { return memmove(to, from, bytes); }

void *memset(void *to, int value, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) ((char *)to)[i] = value;
    return to;
}

int memcmp(const void *left, const void *right, size_t bytes) {
    const uint8_t *a = left, *b = right;
    for (; bytes; bytes--, a++, b++)
        if (*a != *b) return *a - *b;
    return 0;
}

size_t strlen(const char *string) {
    size_t length = 0;
    while (string[length]) length++;
    return length;
}

/* The results of memoized Funcs: copies, dropped from the least recently used when they pass a limit. */
#include "system.h"

enum { BUCKETS = 1024, DEFAULT_CACHE_BYTES = 1 << 20 };

typedef struct Entry {
    struct Entry *same_bucket, *newer, *older;
    uint64_t eviction_key;
    size_t key_bytes, data_bytes;
    uint32_t bucket;
    bool has_eviction_key;
    char key_then_data[];
} Entry;

static struct {
    Entry *buckets[BUCKETS], *newest, *oldest;
    uint64_t bytes;
} cache;
static Lock cache_lock;
static uint64_t cache_limit = DEFAULT_CACHE_BYTES;

static void lock_cache(void) {
    if (!lock(&cache_lock)) memset(&cache, 0, sizeof cache);
}

static uint32_t bucket_of(const uint8_t *key, size_t bytes) {
    uint32_t hash = 2166136261u; /* FNV-1a */
    while (bytes--) hash = (hash ^ *key++) * 16777619u;
    return (hash ^ hash >> 16) % BUCKETS;
}

static Entry *find_entry(uint32_t bucket, const void *key, size_t key_bytes, size_t data_bytes) {
    Entry *entry = cache.buckets[bucket];
    while (entry && (entry->key_bytes != key_bytes || entry->data_bytes != data_bytes ||
                     memcmp(entry->key_then_data, key, key_bytes)))
        entry = entry->same_bucket;
    return entry;
}

static void leave_order(Entry *entry) {
    *(entry->newer ? &entry->newer->older : &cache.newest) = entry->older;
    *(entry->older ? &entry->older->newer : &cache.oldest) = entry->newer;
}

static void make_newest(Entry *entry) {
    entry->newer = NULL;
    entry->older = cache.newest;
    *(cache.newest ? &cache.newest->newer : &cache.oldest) = entry;
    cache.newest = entry;
}

static void drop_entry(Entry *entry) {
    Entry **link = &cache.buckets[entry->bucket];
    while (*link != entry) link = &(*link)->same_bucket;
    *link = entry->same_bucket;
    leave_order(entry);
    cache.bytes -= entry->key_bytes + entry->data_bytes;
    free(entry);
}

/* Returns 1 on a hit, having filled `data`. */
WEAK int farm_cache_lookup(void *user_context, const void *key, int key_bytes, void *data, size_t bytes) {
    (void)user_context;
    const uint32_t bucket = bucket_of(key, key_bytes);
    lock_cache();
    Entry *entry = find_entry(bucket, key, key_bytes, bytes);
    if (entry) {
        memcpy(data, entry->key_then_data + key_bytes, bytes);
        leave_order(entry);
        make_newest(entry);
    }
    unlock(&cache_lock);
    return entry != NULL;
}

/* The newest result stays even if it alone is over the limit: memoizing a large Func would otherwise do nothing. */
WEAK void farm_cache_store(void *user_context, const void *key, int key_bytes, const void *data, size_t bytes,
                           int has_eviction_key, uint64_t eviction_key) {
    (void)user_context;
    Entry *entry = malloc(sizeof(Entry) + key_bytes + bytes);
    if (!entry) return;
    *entry = (Entry){NULL, NULL, NULL, eviction_key, key_bytes, bytes, bucket_of(key, key_bytes), has_eviction_key};
    memcpy(entry->key_then_data, key, key_bytes);
    memcpy(entry->key_then_data + key_bytes, data, bytes);
    lock_cache();
    Entry *twin = find_entry(entry->bucket, key, key_bytes, bytes);
    if (twin) drop_entry(twin);
    entry->same_bucket = cache.buckets[entry->bucket];
    cache.buckets[entry->bucket] = entry;
    make_newest(entry);
    cache.bytes += key_bytes + bytes;
    while (cache.bytes > cache_limit && cache.oldest != entry) drop_entry(cache.oldest);
    unlock(&cache_lock);
}

WEAK void halide_memoization_cache_set_size(int64_t bytes) {
    lock_cache();
    cache_limit = bytes > 0 ? bytes : DEFAULT_CACHE_BYTES;
    while (cache.bytes > cache_limit) drop_entry(cache.oldest);
    unlock(&cache_lock);
}

WEAK void halide_memoization_cache_evict(void *user_context, uint64_t eviction_key) {
    (void)user_context;
    lock_cache();
    for (Entry *entry = cache.oldest, *newer; entry; entry = newer) {
        newer = entry->newer;
        if (entry->has_eviction_key && entry->eviction_key == eviction_key) drop_entry(entry);
    }
    unlock(&cache_lock);
}

WEAK void halide_memoization_cache_cleanup(void) {
    lock_cache();
    while (cache.oldest) drop_entry(cache.oldest);
    unlock(&cache_lock);
}

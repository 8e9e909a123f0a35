#include "base/index.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/text.h"

struct wb_index_slot {
    wb_str name;
    uint32_t hash;              /* spares a look at the name, which is a cache miss */
    uint32_t position_plus_one; /* 0 marks a free slot */
};

static uint64_t fold(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Keyed by an address, which the system randomises, so a file cannot be built to collide. */
static uint32_t hash_of(wb_str name) {
    static const uint64_t odd = 0x9E3779B97F4A7C15u;
    uint64_t key = fold((uintptr_t)&odd, odd) | 1, state = key ^ name.size, tail = 0;
    for (; name.size > 8; name = wb_str_after(name, 8))
        state = fold(state ^ wb_load_u64(name.data), key);
    if (name.size)
        memcpy(&tail, name.data, name.size);
    return (uint32_t)fold(fold(state ^ tail, key), odd);
}

static struct wb_index_slot *slot_for(const wb_index *index, wb_str name, uint32_t hash) {
    for (size_t at = hash;; at++) {
        struct wb_index_slot *slot = &index->slots[at & (index->capacity - 1)];
        if (!slot->position_plus_one || (slot->hash == hash && wb_str_equal(slot->name, name)))
            return slot;
    }
}

wb_status wb_index_reserve(wb_index *index, size_t count, wb_error *err) {
    wb_index larger = {NULL, wb_max(index->capacity, 32), index->count};
    while (2 * larger.capacity < 3 * count)
        larger.capacity *= 2;
    if (larger.capacity == index->capacity)
        return WB_OK;
    larger.slots = calloc(larger.capacity, sizeof *larger.slots);
    if (!larger.slots)
        return wb_fail_memory(err);
    for (size_t i = 0; i < index->capacity; i++) {
        const struct wb_index_slot *old = &index->slots[i];
        if (old->position_plus_one)
            *slot_for(&larger, old->name, old->hash) = *old;
    }
    free(index->slots);
    *index = larger;
    return WB_OK;
}

size_t wb_index_find(const wb_index *index, wb_str name) {
    return index->capacity ? (size_t)slot_for(index, name, hash_of(name))->position_plus_one - 1
                           : WB_ABSENT;
}

wb_status wb_index_add(wb_index *index, wb_str name, size_t position, size_t *earlier,
                       wb_error *err) {
    if (position >= UINT32_MAX)
        return wb_fail_memory(err);
    WB_TRY(wb_index_reserve(index, index->count + 1, err));
    uint32_t hash = hash_of(name);
    struct wb_index_slot *slot = slot_for(index, name, hash);
    *earlier = (size_t)slot->position_plus_one - 1;
    if (*earlier == WB_ABSENT) {
        *slot = (struct wb_index_slot){name, hash, (uint32_t)position + 1};
        index->count++;
    }
    return WB_OK;
}

void wb_index_clear(wb_index *index) {
    if (index->capacity)
        memset(index->slots, 0, index->capacity * sizeof *index->slots);
    index->count = 0;
}

void wb_index_free(wb_index *index) {
    free(index->slots);
    *index = (wb_index){0};
}

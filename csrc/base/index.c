#include "base/index.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/text.h"

struct wb_index_slot {
    wb_str name;
    size_t position_plus_one; /* 0 marks a free slot */
};

static uint64_t fold(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Keyed by an address, which the system randomises, so a file cannot be built to collide. */
static uint64_t hash(wb_str name) {
    static const uint64_t odd = 0x9E3779B97F4A7C15u;
    uint64_t key = fold((uintptr_t)&odd, odd) | 1, state = key ^ name.size, tail = 0;
    for (; name.size > 8; name = wb_str_after(name, 8))
        state = fold(state ^ wb_load_u64(name.data), key);
    if (name.size)
        memcpy(&tail, name.data, name.size);
    return fold(fold(state ^ tail, key), odd);
}

static struct wb_index_slot *slot_for(const wb_index *index, wb_str name) {
    for (uint64_t at = hash(name);; at++) {
        struct wb_index_slot *slot = &index->slots[at & (index->capacity - 1)];
        if (!slot->position_plus_one || wb_str_equal(slot->name, name))
            return slot;
    }
}

static bool grow(wb_index *index) {
    wb_index larger = {NULL, wb_max(4 * index->capacity, 32), index->count};
    larger.slots = calloc(larger.capacity, sizeof *larger.slots);
    if (!larger.slots)
        return false;
    for (size_t i = 0; i < index->capacity; i++)
        if (index->slots[i].position_plus_one)
            *slot_for(&larger, index->slots[i].name) = index->slots[i];
    free(index->slots);
    *index = larger;
    return true;
}

size_t wb_index_find(const wb_index *index, wb_str name) {
    return index->capacity ? slot_for(index, name)->position_plus_one - 1 : WB_ABSENT;
}

wb_status wb_index_add(wb_index *index, wb_str name, size_t position, size_t *earlier,
                       wb_error *err) {
    if (3 * index->count >= 2 * index->capacity && !grow(index))
        return wb_fail_memory(err);
    struct wb_index_slot *slot = slot_for(index, name);
    *earlier = slot->position_plus_one - 1;
    if (*earlier == WB_ABSENT) {
        *slot = (struct wb_index_slot){name, position + 1};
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

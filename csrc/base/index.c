#include "base/index.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/text.h"

/* Slots are reached at random, so they are small, and the names lie apart in the order of adding.
 */
struct wb_index_slot {
    uint32_t hash;          /* spares a look at the name, which is a cache miss */
    uint32_t item_plus_one; /* 0 marks a free slot */
};

struct wb_index_item {
    wb_str name;
    size_t position;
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

static size_t slot_count(const wb_index *index) {
    return 2 * index->capacity;
}

static const struct wb_index_item *item_in(const wb_index *index,
                                           const struct wb_index_slot *slot) {
    return slot->item_plus_one ? &index->items[slot->item_plus_one - 1] : NULL;
}

/* The slot that holds the name, or the free one that would. */
static struct wb_index_slot *slot_for(const wb_index *index, wb_str name, uint32_t hash) {
    size_t count = slot_count(index);
    for (size_t at = hash * count >> 32;; at = at + 1 < count ? at + 1 : 0) {
        struct wb_index_slot *slot = &index->slots[at];
        const struct wb_index_item *item = item_in(index, slot);
        if (!item || (slot->hash == hash && wb_str_equal(item->name, name)))
            return slot;
    }
}

/* Returns the name's earlier position, or WB_ABSENT. There must be room. */
static size_t insert(wb_index *index, struct wb_index_item item) {
    uint32_t hash = hash_of(item.name);
    struct wb_index_slot *slot = slot_for(index, item.name, hash);
    if (slot->item_plus_one)
        return item_in(index, slot)->position;
    index->items[index->count++] = item;
    *slot = (struct wb_index_slot){hash, (uint32_t)index->count};
    return WB_ABSENT;
}

wb_status wb_index_reserve(wb_index *index, size_t count, wb_error *err) {
    if (count <= index->capacity)
        return WB_OK;
    wb_index larger = {.capacity = wb_max(count, wb_max(2 * index->capacity, 16))};
    if (larger.capacity <= INT32_MAX)
        larger.items = calloc(larger.capacity, sizeof *larger.items + 2 * sizeof *larger.slots);
    if (!larger.items)
        return wb_fail_memory(err);
    larger.slots = (struct wb_index_slot *)(larger.items + larger.capacity);
    for (size_t i = 0; i < index->count; i++)
        insert(&larger, index->items[i]);
    free(index->items);
    *index = larger;
    return WB_OK;
}

size_t wb_index_find(const wb_index *index, wb_str name) {
    const struct wb_index_item *item =
        index->count ? item_in(index, slot_for(index, name, hash_of(name))) : NULL;
    return item ? item->position : WB_ABSENT;
}

wb_status wb_index_add(wb_index *index, wb_str name, size_t position, size_t *earlier,
                       wb_error *err) {
    WB_TRY(wb_index_reserve(index, index->count + 1, err));
    *earlier = insert(index, (struct wb_index_item){name, position});
    return WB_OK;
}

void wb_index_clear(wb_index *index) {
    if (index->capacity)
        memset(index->slots, 0, slot_count(index) * sizeof *index->slots);
    index->count = 0;
}

void wb_index_free(wb_index *index) {
    free(index->items);
    *index = (wb_index){0};
}

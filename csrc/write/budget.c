#include "write/budget.h"

#include <math.h>

size_t wb_item_smallest(const wb_item *item) {
    size_t smallest = 0;
    for (size_t i = 1; i < item->count; i++)
        if (item->bytes[i] < item->bytes[smallest])
            smallest = i;
    return smallest;
}

static uint64_t cost(const wb_item *item, size_t offer) {
    return item->bytes[offer] - item->bytes[item->taken];
}

/* The error that each further byte removes. */
static double gain(const wb_item *item, size_t offer) {
    double removed = item->errors[item->taken] - item->errors[offer];
    if (!(removed > 0) || item->bytes[offer] < item->bytes[item->taken])
        return 0;
    return cost(item, offer) ? removed / (double)cost(item, offer) : INFINITY;
}

static void find_next(wb_item *item, uint64_t left) {
    item->next = item->taken;
    for (size_t i = 0; i < item->count; i++)
        if (gain(item, i) > gain(item, item->next) && cost(item, i) <= left)
            item->next = i;
}

/* NULL when no move that helps can be paid for. */
static wb_item *best_move(wb_item *items, size_t count, uint64_t left) {
    wb_item *best = NULL;
    double most = 0;
    for (wb_item *item = items; item < items + count; item++) {
        if (cost(item, item->next) > left)
            find_next(item, left);
        if (gain(item, item->next) > most) {
            best = item;
            most = gain(item, item->next);
        }
    }
    return best;
}

/* Always making the move that gains most for each byte walks the lower convex hull of the total
 * error, so it is the best possible until a move no longer fits. */
void wb_spend(wb_item *items, size_t count, uint64_t budget) {
    uint64_t left = budget;
    for (wb_item *item = items; item < items + count; item++) {
        item->taken = wb_item_smallest(item);
        left -= item->bytes[item->taken];
    }
    for (wb_item *item = items; item < items + count; item++)
        find_next(item, left);
    for (wb_item *item; (item = best_move(items, count, left));) {
        left -= cost(item, item->next);
        item->taken = item->next;
        find_next(item, left);
    }
}

/* Spending a number of bytes on items that each come in several sizes, for the least error. */
#ifndef WB_WRITE_BUDGET_H
#define WB_WRITE_BUDGET_H

#include <stddef.h>
#include <stdint.h>

enum { WB_MOST_OFFERS = 24 };

typedef struct wb_item {
    size_t count; /* of offers, at least one */
    uint64_t bytes[WB_MOST_OFFERS];
    double errors[WB_MOST_OFFERS];
    size_t taken;
    size_t next; /* for wb_spend: the best offer to move up to */
} wb_item;

/* The first of the offers with the fewest bytes. */
size_t wb_item_smallest(const wb_item *item);
/* Sets each item's `taken`. `budget` must cover the smallest offers. */
void wb_spend(wb_item *items, size_t count, uint64_t budget);

#endif

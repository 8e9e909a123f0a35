/* BPE's merges: deriving them from scores, and finding what they cannot build. */
#include "arch/tokenizer/vocabulary.h"

#include <stdlib.h>

#include "base/text.h"

/* In characters. Real tokens are shorter, and the work on one grows as the square of its length. */
enum { LONGEST_TOKEN = 256 };

void wb_put_merge(wb_buffer *merges, wb_str left, wb_str right) {
    size_t size = left.size + 1 + right.size;
    char *packed = wb_buffer_grow(merges, sizeof(uint64_t) + size);
    if (!packed)
        return;
    wb_store_u64(packed, size);
    char *text = packed + sizeof(uint64_t);
    memcpy(text, left.data, left.size);
    text[left.size] = ' ';
    memcpy(text + left.size + 1, right.data, right.size);
}

const char *wb_merge_gap(wb_str merge) {
    return merge.size ? memchr(merge.data + 1, ' ', merge.size - 1) : NULL;
}

/* Lists where each character starts, and then the end. Gives their number, or 0 if too many. */
static size_t find_characters(wb_str text, size_t starts[LONGEST_TOKEN + 1]) {
    size_t count = 0;
    if (text.size > 4 * (size_t)LONGEST_TOKEN)
        return 0;
    for (size_t at = 0; at < text.size; at++) {
        if ((text.data[at] & 0xC0) == 0x80)
            continue;
        if (count == LONGEST_TOKEN)
            return 0;
        starts[count++] = at;
    }
    starts[count] = text.size;
    return count;
}

/* ---- From scores ---------------------------------------------------------------------------- */

static bool is_normal(const wb_vocabulary *vocabulary, wb_str text) {
    size_t id = wb_index_find(&vocabulary->ids, text);
    return id != WB_ABSENT && vocabulary->tokens[id].type == WB_TOKEN_NORMAL;
}

/* An integer that sorts by falling score, then by id. Adding zero makes -0 the same as 0. */
static uint64_t sort_key(float score, size_t id) {
    score += 0.0F;
    uint32_t bits = wb_load_u32(&score);
    uint32_t falling = bits >> 31 ? bits : ~bits & INT32_MAX;
    return (uint64_t)falling << 32 | id;
}

static int compare_keys(const void *a, const void *b) {
    return (wb_load_u64(a) > wb_load_u64(b)) - (wb_load_u64(a) < wb_load_u64(b));
}

static void visit_cuts(const wb_vocabulary *vocabulary, wb_str text, wb_merge_visitor *visit,
                       void *user) {
    size_t starts[LONGEST_TOKEN + 1], count = find_characters(text, starts);
    for (size_t i = 1; i < count; i++) {
        wb_str left = {text.data, starts[i]}, right = wb_str_after(text, starts[i]);
        bool left_is_longer = left.size > right.size; /* and so less likely to be a token */
        if (is_normal(vocabulary, left_is_longer ? left : right) &&
            is_normal(vocabulary, left_is_longer ? right : left))
            visit(user, left, right);
    }
}

void wb_derive_merges(wb_reading *reading, const wb_vocabulary *vocabulary, wb_merge_visitor *visit,
                      void *user) {
    uint64_t *order = wb_arena_alloc(&reading->arena, vocabulary->count, sizeof *order);
    size_t count = 0;
    if (!wb_reading_ok(reading))
        return;
    for (size_t id = 0; id < vocabulary->count; id++)
        if (vocabulary->tokens[id].type == WB_TOKEN_NORMAL)
            order[count++] = sort_key(vocabulary->tokens[id].score, id);
    qsort(order, count, sizeof *order, compare_keys);
    for (size_t i = 0; i < count; i++)
        visit_cuts(vocabulary, vocabulary->tokens[(uint32_t)order[i]].text, visit, user);
}

/* ---- Applying them -------------------------------------------------------------------------- */

/* The rank of the merge of the two parts that `starts` bounds. WB_ABSENT is the worst. */
static size_t rank_of(const wb_index *ranks, wb_str text, const size_t starts[3]) {
    char merge[4 * LONGEST_TOKEN + 1];
    size_t left = starts[1] - starts[0], right = starts[2] - starts[1];
    memcpy(merge, text.data + starts[0], left);
    merge[left] = ' ';
    memcpy(merge + left + 1, text.data + starts[1], right);
    return wb_index_find(ranks, (wb_str){merge, left + 1 + right});
}

static bool merges_into_one(const wb_index *ranks, wb_str text) {
    size_t starts[LONGEST_TOKEN + 1], pairs[LONGEST_TOKEN] = {0};
    size_t parts = find_characters(text, starts);
    for (size_t i = 0; i + 1 < parts; i++)
        pairs[i] = rank_of(ranks, text, starts + i);
    while (parts > 1) {
        size_t best = 0;
        for (size_t i = 1; i + 1 < parts; i++)
            best = pairs[i] < pairs[best] ? i : best;
        if (pairs[best] == WB_ABSENT)
            return false;
        parts--;
        memmove(starts + best + 1, starts + best + 2, (parts - best) * sizeof *starts);
        memmove(pairs + best, pairs + best + 1, (parts - best - 1) * sizeof *pairs);
        if (best > 0)
            pairs[best - 1] = rank_of(ranks, text, starts + best - 1);
        if (best + 1 < parts)
            pairs[best] = rank_of(ranks, text, starts + best);
    }
    return true;
}

size_t wb_count_unmergeable(wb_reading *reading, const wb_vocabulary *vocabulary, wb_str *example) {
    wb_index ranks = {0};
    wb_cursor merges = wb_cursor_over(vocabulary->merges.data);
    size_t count = 0, better;
    if (wb_reading_ok(reading))
        reading->status = wb_index_reserve(&ranks, vocabulary->merges.count, reading->err);
    for (size_t rank = 0; rank < vocabulary->merges.count && !reading->status; rank++)
        reading->status =
            wb_index_add(&ranks, wb_next_string(&merges), rank, &better, reading->err);
    for (size_t id = vocabulary->count; id-- && !reading->status;) {
        const wb_token *token = &vocabulary->tokens[id];
        if (token->type == WB_TOKEN_NORMAL && !merges_into_one(&ranks, token->text)) {
            *example = token->text;
            count++;
        }
    }
    wb_index_free(&ranks);
    return count;
}

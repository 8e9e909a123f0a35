/* wb_tensor_outliers, in one pass. The mean is not known until its end, but whatever it is, the
 * values furthest from it are among the largest and the smallest, so both kinds are kept. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "codec/measure_kernels.h"
#include "measure/summary.h"
#include "os/parallel.h"

/* A stripe is a run of parts with candidates of its own. With a large k there are fewer. */
enum { MAX_STRIPES = 256, CANDIDATE_BUDGET = 1 << 19 };

typedef struct candidate {
    wb_wide key; /* the larger, the more extreme */
    uint64_t position;
    double value;
} candidate;

/* The best candidates so far, with the weakest first. */
typedef struct heap {
    candidate *items;
    size_t count, capacity;
} heap;

/* NaN and both infinities count as the highest. The keys of `low` are negated. */
typedef struct extremes {
    heap high, low;
} extremes;

typedef struct search {
    const wb_tensor *tensor;
    uint64_t part_count, stripe_parts, stripe_count;
    wb_summary *parts;
    extremes *stripes;
    candidate *candidates; /* the room of all the heaps */
} search;

typedef struct workspace {
    wb_tiles tiles;
    float finite[WB_TILE];
} workspace;

static bool outranks(const candidate *a, const candidate *b) {
    return a->key != b->key ? a->key > b->key : a->position < b->position;
}

static void push(heap *self, candidate item) {
    size_t at = self->count++;
    for (; at > 0 && outranks(&self->items[(at - 1) / 2], &item); at = (at - 1) / 2)
        self->items[at] = self->items[(at - 1) / 2];
    self->items[at] = item;
}

static void replace_weakest(heap *self, candidate item) {
    size_t at = 0;
    for (size_t child = 1; child < self->count; child = 2 * at + 1) {
        child += child + 1 < self->count && outranks(&self->items[child], &self->items[child + 1]);
        if (outranks(&self->items[child], &item))
            break;
        self->items[at] = self->items[child];
        at = child;
    }
    self->items[at] = item;
}

static void offer(heap *self, candidate item) {
    if (self->count < self->capacity)
        push(self, item);
    else if (outranks(&item, self->items))
        replace_weakest(self, item);
}

/* The key that a later value must exceed. */
static wb_wide bar(const heap *self) {
    return self->count < self->capacity ? -INFINITY : self->items[0].key;
}

static void offer_value(extremes *best, wb_wide value, uint64_t position) {
    offer(&best->high, (candidate){isfinite(value) ? value : INFINITY, position, (double)value});
    if (isfinite(value))
        offer(&best->low, (candidate){-value, position, (double)value});
}

static float finite_float(wb_wide value) {
    return value > FLT_MAX ? FLT_MAX : value < -FLT_MAX ? -FLT_MAX : (float)value;
}

static size_t next_candidate(const extremes *best, wb_tile tile, size_t from) {
    if (tile.type != WB_F32 || best->low.count < best->low.capacity)
        return from;
    return from + wb_measures()->find_outside((const float *)tile.values + from, tile.count - from,
                                              finite_float(-bar(&best->low)),
                                              finite_float(bar(&best->high)));
}

static void offer_tile(extremes *best, wb_tile tile, uint64_t first) {
    for (size_t i = 0; (i = next_candidate(best, tile, i)) < tile.count; i++)
        offer_value(best, wb_tile_value(tile, i), first + i);
}

static bool may_hold_candidates(const extremes *best, const wb_summary *tile) {
    wb_wide highest = tile->nans + tile->infs > 0 ? INFINITY : tile->max;
    return highest > bar(&best->high) || (tile->finite > 0 && -tile->min > bar(&best->low));
}

static wb_status search_part(const search *job, uint64_t part, extremes *best, workspace *space,
                             wb_error *err) {
    wb_tiles *tiles = &space->tiles;
    wb_summary total = {0};
    wb_tiles_start(tiles, job->tensor, part);
    while (wb_tiles_remain(tiles)) {
        uint64_t first = tiles->next;
        WB_TRY(wb_tiles_advance(tiles, err));
        wb_summary found = wb_summarise(tiles->tile, space->finite);
        wb_summary_merge(&total, &found);
        if (may_hold_candidates(best, &found))
            offer_tile(best, tiles->tile, first);
    }
    job->parts[part] = total;
    return WB_OK;
}

static wb_status search_stripe(void *context, uint64_t stripe, void *scratch, wb_error *err) {
    const search *job = context;
    uint64_t end = wb_min((stripe + 1) * job->stripe_parts, job->part_count);
    for (uint64_t part = stripe * job->stripe_parts; part < end; part++)
        WB_TRY(search_part(job, part, &job->stripes[stripe], scratch, err));
    return WB_OK;
}

/* The caller frees what `job` has acquired, whatever the outcome. */
static wb_status plan(search *job, size_t k, wb_error *err) {
    uint64_t most = wb_max(1, wb_min(MAX_STRIPES, CANDIDATE_BUDGET / k));
    job->part_count = wb_tiles_part_count(job->tensor);
    job->stripe_parts = wb_div_up(job->part_count, most);
    job->stripe_count = wb_div_up(job->part_count, job->stripe_parts);
    job->parts = calloc(job->part_count, sizeof *job->parts);
    job->stripes = calloc(job->stripe_count, sizeof *job->stripes);
    job->candidates = calloc(k, 2 * job->stripe_count * sizeof *job->candidates);
    if (!job->parts || !job->stripes || !job->candidates)
        return wb_fail_memory(err);
    for (uint64_t i = 0; i < job->stripe_count; i++) {
        candidate *room = job->candidates + 2 * i * k;
        job->stripes[i] = (extremes){{room, 0, k}, {room + k, 0, k}};
    }
    return WB_OK;
}

/* Moves the candidates to the front, keyed by their distance from the mean. A value that is in both
 * heaps is taken only from that of its own side. */
static size_t gather(const search *job, wb_wide mean) {
    size_t count = 0;
    for (uint64_t i = 0; i < job->stripe_count; i++) {
        const heap *high = &job->stripes[i].high, *low = &job->stripes[i].low;
        for (size_t j = 0; j < high->count; j++) {
            high->items[j].key -= mean;
            if (high->items[j].key >= 0)
                job->candidates[count++] = high->items[j];
        }
        for (size_t j = 0; j < low->count; j++) {
            low->items[j].key += mean;
            if (low->items[j].key > 0)
                job->candidates[count++] = low->items[j];
        }
    }
    return count;
}

static int most_extreme_first(const void *a, const void *b) {
    return outranks(b, a) - outranks(a, b);
}

static wb_outlier outlier_of(const candidate *item, const wb_form *form, wb_wide std) {
    wb_outlier made = {.value = item->value, .sigmas = INFINITY};
    if (isfinite(item->value))
        made.sigmas = std > 0 ? (double)(item->key / std) : 0;
    uint64_t rest = item->position;
    for (int axis = form->ndim - 1; axis >= 0; axis--) {
        made.index[axis] = rest % form->shape[axis];
        rest /= form->shape[axis];
    }
    return made;
}

static wb_status run_search(search *job, size_t k, const wb_run *run, wb_outlier *out,
                            wb_error *err) {
    WB_TRY(plan(job, k, err));
    wb_job pass = {search_stripe, job, job->stripe_count, sizeof(workspace),
                   wb_tensor_nbytes(job->tensor)};
    WB_TRY(wb_parallel_for(&pass, run, err));
    wb_summary total = {0};
    for (uint64_t part = 0; part < job->part_count; part++)
        wb_summary_merge(&total, &job->parts[part]);
    qsort(job->candidates, gather(job, total.mean), sizeof *job->candidates, most_extreme_first);
    for (size_t i = 0; i < k; i++)
        out[i] = outlier_of(&job->candidates[i], &job->tensor->form, wb_summary_std(&total));
    return WB_OK;
}

wb_status wb_tensor_outliers(const wb_tensor *tensor, size_t k, const wb_run *run, wb_outlier *out,
                             wb_error *err) {
    wb_tensor *ready = NULL;
    wb_turn turn = {0};
    wb_status status = wb_tiles_prepare(tensor, &(wb_pass){run, false, &turn}, &ready, err);
    search job = {.tensor = ready};
    k = wb_min(k, tensor->size);
    if (status == WB_OK && k > 0)
        status = run_search(&job, k, run, out, err);
    free(job.parts);
    free(job.stripes);
    free(job.candidates);
    wb_turn_end(&turn);
    wb_tensor_release(ready);
    return status;
}

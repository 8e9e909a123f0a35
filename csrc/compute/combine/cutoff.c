/* A sample suggests two bounds that the cutoff lies between. One pass counts the sizes around them
 * and lists the few in between, among which the cutoff is then picked. A poor sample costs more
 * passes, and never changes the answer. */
#include "compute/combine/cutoff.h"

#include <math.h>
#include <stdlib.h>

#include "compute/combine/abreast.h"
#include "os/parallel.h"

enum {
    LARGEST_SIZE = 0x7FFFFFFF,
    RUN = 16, /* values of the sample that lie side by side */
    DIGIT_BITS = 11,
    LEAST_LIST = 1 << 14,
    LONGEST_LIST = 1 << 23,
};

typedef struct part_counts {
    wb_size_counts counts;
    uint64_t listed_at;
} part_counts;

typedef struct search {
    wb_abreast pair; /* the tensor and the base */
    uint64_t keep;
    const wb_run *run;
    uint32_t *sample;
    size_t runs_in_part;
    wb_size_bounds bounds; /* of the current pass */
    part_counts *parts;
    uint32_t *list; /* of the sizes between the bounds, if they all fit */
    uint64_t capacity;
    atomic_uint_fast64_t listed;
} search;

/* A size, and a place among the changes that have it, from 1. */
typedef struct place {
    uint32_t size;
    uint64_t rank;
} place;

static uint32_t size_at(const search *self, void *scratch, size_t index) {
    float change = wb_abreast_values(&self->pair, scratch, 0)[index] -
                   wb_abreast_values(&self->pair, scratch, 1)[index];
    return wb_load_u32(&change) & LARGEST_SIZE;
}

/* The place of the largest but `rank` - 1 of some sizes within the bounds, a digit at a time. */
static place pick(const uint32_t *sizes, size_t count, wb_size_bounds bounds, uint64_t rank) {
    while (bounds.low < bounds.high) {
        uint32_t counts[1 << DIGIT_BITS] = {0}, width = bounds.high - bounds.low;
        unsigned shift = 0;
        while (width >> shift >> DIGIT_BITS)
            shift++;
        for (size_t i = 0; i < count; i++)
            if (sizes[i] - bounds.low <= width)
                counts[(sizes[i] - bounds.low) >> shift]++;
        uint32_t digit = width >> shift;
        for (; rank > counts[digit]; digit--)
            rank -= counts[digit];
        bounds.low += digit << shift;
        bounds.high = (uint32_t)wb_min(bounds.high, bounds.low + (1u << shift) - 1);
    }
    return (place){bounds.low, rank};
}

/* ---- The sample ----------------------------------------------------------------------------- */

/* Runs are spread evenly over the tensor, and unevenly within their strides, so that they do not
 * all fall in the same columns. */
static uint64_t run_start(const search *self, uint64_t index) {
    uint64_t stride = self->pair.size / RUN / (self->runs_in_part * self->pair.part_count);
    return (index * stride + (index * 0x9E3779B97F4A7C15u >> 32) % stride) * RUN;
}

static wb_status sample_part(void *context, uint64_t part, void *scratch, wb_error *err) {
    const search *self = context;
    const wb_abreast *pair = &self->pair;
    size_t step = pair->is_stored ? RUN : pair->tile;
    wb_range held = {0};
    for (uint64_t i = part * self->runs_in_part; i < (part + 1) * self->runs_in_part; i++) {
        uint64_t first = run_start(self, i);
        if (first >= held.end) {
            held.first = first - first % step;
            held.end = wb_min(held.first + step, pair->size);
            WB_TRY(wb_abreast_read(pair, held.first, held.end - held.first, scratch, err));
        }
        for (size_t j = 0; j < RUN; j++)
            self->sample[i * RUN + j] = size_at(self, scratch, first - held.first + j);
    }
    return WB_OK;
}

static wb_status take_sample(search *self, wb_error *err) {
    const wb_abreast *pair = &self->pair;
    self->runs_in_part = wb_div_up((uint64_t)sqrt((double)pair->size) / 2, pair->part_count);
    self->sample = malloc(self->runs_in_part * pair->part_count * RUN * sizeof *self->sample);
    if (!self->sample)
        return wb_fail_memory(err);
    wb_job job = {sample_part, self, pair->part_count, pair->scratch_size, 0};
    return wb_parallel_for(&job, self->run, err);
}

/* The size that this share of the sample reaches, or the nearest that is still possible. */
static uint32_t estimate(const search *self, double share, wb_size_bounds possible) {
    size_t count = self->runs_in_part * self->pair.part_count * RUN;
    double rank = share * (double)count;
    if (rank < 1 || rank > (double)count)
        return rank < 1 ? possible.high : possible.low;
    place found = pick(self->sample, count, (wb_size_bounds){0, LARGEST_SIZE}, (uint64_t)rank);
    return (uint32_t)wb_max(possible.low, wb_min(found.size, possible.high));
}

/* Bounds that leave room for this many standard errors, were each run a single value. */
static wb_size_bounds guess(const search *self, double errors, wb_size_bounds possible) {
    if (!self->sample)
        return possible;
    double share = (double)self->keep / (double)self->pair.size;
    double runs = (double)(self->runs_in_part * self->pair.part_count);
    double margin = errors * (sqrt(share * (1 - share) / runs) + 1 / runs);
    return (wb_size_bounds){estimate(self, share + margin, possible),
                            estimate(self, share - margin, possible)};
}

/* ---- Passes --------------------------------------------------------------------------------- */

static void add_counts(wb_size_counts *total, wb_size_counts more) {
    total->above += more.above;
    total->at_high += more.at_high;
    total->between += more.between;
    total->at_low += more.at_low;
}

static wb_status count_tile(const search *self, wb_range rest, wb_size_bounds bounds, void *scratch,
                            uint32_t *between, wb_size_counts *out, wb_error *err) {
    const wb_abreast *pair = &self->pair;
    size_t length = wb_abreast_length(pair, rest);
    WB_TRY(wb_abreast_read(pair, rest.first, length, scratch, err));
    *out = wb_combiner()->count_sizes(wb_abreast_values(pair, scratch, 0),
                                      wb_abreast_values(pair, scratch, 1), length, bounds, between);
    return WB_OK;
}

/* A thread's scratch memory ends in a list as long as a part. */
static size_t scratch_size(const search *self) {
    return self->pair.scratch_size +
           (wb_min(self->pair.part, self->pair.size) + WB_COMBINE_PAD) * sizeof(uint32_t);
}

static uint32_t *own_list(const search *self, void *scratch) {
    return (uint32_t *)scratch + self->pair.scratch_size / sizeof(uint32_t);
}

static wb_status count_part(void *context, uint64_t part, void *scratch, wb_error *err) {
    search *self = context;
    uint32_t *between = own_list(self, scratch);
    wb_size_counts total = {0}, more;
    wb_range rest = wb_abreast_part(&self->pair, part);
    for (; rest.first < rest.end; rest.first += self->pair.tile) {
        WB_TRY(count_tile(self, rest, self->bounds, scratch, between + total.between, &more, err));
        add_counts(&total, more);
    }
    uint64_t listed_at = atomic_fetch_add(&self->listed, total.between);
    if (listed_at + total.between <= self->capacity)
        memcpy(self->list + listed_at, between, total.between * sizeof *between);
    self->parts[part] = (part_counts){total, listed_at};
    return WB_OK;
}

static wb_status count_all(search *self, wb_size_counts *total, wb_error *err) {
    wb_job job = {count_part, self, self->pair.part_count, scratch_size(self), 0};
    atomic_store(&self->listed, 0);
    WB_TRY(wb_parallel_for(&job, self->run, err));
    *total = (wb_size_counts){0};
    for (uint64_t part = 0; part < job.count; part++)
        add_counts(total, self->parts[part].counts);
    return WB_OK;
}

/* Finds the last kept change from the counts of a pass, or else leaves `out` alone and narrows
 * what is possible. */
static void conclude(const search *self, wb_size_counts total, wb_size_bounds *possible,
                     place *out) {
    wb_size_bounds bounds = self->bounds, inner = {bounds.low + 1, bounds.high - 1};
    uint64_t from_high = total.above + total.at_high, above_low = from_high + total.between;
    if (self->keep <= total.above)
        possible->low = bounds.high + 1;
    else if (self->keep <= from_high)
        *out = (place){bounds.high, self->keep - total.above};
    else if (self->keep <= above_low && total.between <= self->capacity)
        *out = pick(self->list, total.between, inner, self->keep - from_high);
    else if (self->keep <= above_low)
        *possible = inner;
    else if (self->keep <= above_low + total.at_low)
        *out = (place){bounds.low, self->keep - above_low};
    else
        possible->high = bounds.low - 1;
}

/* Gives a size of zero if there are fewer changes than are to be kept. */
static wb_status find_last_kept(search *self, place *out, wb_error *err) {
    wb_size_bounds possible = {1, LARGEST_SIZE};
    double errors = 1.5;
    bool has_overflowed = false;
    *out = (place){0};
    while (!out->size && possible.low <= possible.high) {
        uint32_t third = (possible.high - possible.low) / 3;
        wb_size_bounds middle = {possible.low + third, possible.high - third};
        wb_size_counts total;
        self->bounds = has_overflowed ? middle : guess(self, errors, possible);
        WB_TRY(count_all(self, &total, err));
        conclude(self, total, &possible, out);
        has_overflowed |= total.between > self->capacity;
        errors *= 3;
    }
    return WB_OK;
}

/* ---- Among equal sizes ---------------------------------------------------------------------- */

/* From the last pass, whose bounds hold the size. */
static uint64_t count_equal(const search *self, const part_counts *part, uint32_t size) {
    if (size == self->bounds.high || size == self->bounds.low)
        return size == self->bounds.high ? part->counts.at_high : part->counts.at_low;
    uint64_t count = 0;
    for (uint64_t i = 0; i < part->counts.between; i++)
        count += self->list[part->listed_at + i] == size;
    return count;
}

/* The position after the change at `last`, whose rank is among those of the span. */
static wb_status find_end(const search *self, wb_range rest, place last, void *scratch,
                          uint64_t *out, wb_error *err) {
    wb_size_bounds only = {last.size, last.size};
    for (wb_size_counts counts;; rest.first += self->pair.tile) {
        WB_TRY(count_tile(self, rest, only, scratch, own_list(self, scratch), &counts, err));
        if (last.rank <= counts.at_high || rest.first + self->pair.tile >= rest.end)
            break;
        last.rank -= counts.at_high;
    }
    size_t at = 0;
    for (; last.rank && at < wb_abreast_length(&self->pair, rest); at++)
        last.rank -= size_at(self, scratch, at) == last.size;
    *out = rest.first + at;
    return WB_OK;
}

static wb_status find(search *self, void *scratch, wb_cutoff *out, wb_error *err) {
    place last;
    if (self->pair.size > self->capacity)
        WB_TRY(take_sample(self, err));
    WB_TRY(find_last_kept(self, &last, err));
    *out = (wb_cutoff){last.size, self->pair.size};
    for (uint64_t part = 0; last.size && part < self->pair.part_count; part++) {
        uint64_t equal = count_equal(self, &self->parts[part], last.size);
        if (last.rank <= equal)
            return find_end(self, wb_abreast_part(&self->pair, part), last, scratch, &out->end,
                            err);
        last.rank -= equal;
    }
    return WB_OK;
}

wb_status wb_find_cutoff(wb_tensor *tensor, wb_tensor *base, uint64_t keep, const wb_run *run,
                         wb_cutoff *out, wb_error *err) {
    wb_tensor *const tensors[] = {tensor, base};
    search self = {.pair = wb_abreast_of(tensors, 2), .keep = keep, .run = run};
    self.capacity = wb_min(wb_max(tensor->size / 4, LEAST_LIST), LONGEST_LIST);
    self.parts = calloc(self.pair.part_count + 1, sizeof *self.parts);
    self.list = malloc(self.capacity * sizeof *self.list);
    void *scratch = malloc(scratch_size(&self));
    bool allocated = self.parts && self.list && scratch;
    wb_status status = allocated ? find(&self, scratch, out, err) : wb_fail_memory(err);
    free(scratch);
    free(self.sample);
    free(self.list);
    free(self.parts);
    return status;
}

#include "compute/combine/combine.h"

#include <math.h>
#include <stdlib.h>

#include "codec/measure_kernels.h"
#include "compute/combine/abreast.h"
#include "compute/combine/cutoff.h"
#include "os/parallel.h"

/* mergekit's limits: below or beyond them it does not rescale, normalize or take the angle. */
#define LEAST_L1_NORM 1e-7
#define LEAST_L2_NORM 1e-8
#define GREATEST_COSINE 0.9995

/* What is settled about one tensor of the sum. */
typedef struct share {
    float weight, rescale;
    wb_cutoff cutoff;
} share;

/* Its inputs are the tensors, and then the base if there is one. */
typedef struct combined {
    wb_source source;
    wb_formula formula;
    size_t count;
    wb_abreast inputs;
    share *_Atomic shares; /* once it is prepared */
    double weights[];
} combined;

/* For a run that starts at `position` and passes neither the cutoff nor a multiple of 2^32. */
static wb_term term_at(const combined *self, size_t index, share own, const float *values,
                       uint64_t position) {
    wb_term term = {.values = values, .weight = own.weight, .rescale = own.rescale};
    if (self->formula.thinning == WB_KEEP_LARGEST)
        term.limit = own.cutoff.size + (position >= own.cutoff.end);
    if (self->formula.thinning == WB_KEEP_AT_RANDOM) {
        term.limit = (uint32_t)ceil(self->formula.density * (1 << WB_CHANCE_BITS));
        term.draws = wb_draws_from(self->formula.seed + index, position);
    }
    return term;
}

/* ---- Reading -------------------------------------------------------------------------------- */

static size_t run_length(const combined *self, const share *shares, wb_range rest) {
    uint64_t end = wb_min(rest.end, (rest.first | UINT32_MAX) + 1);
    for (size_t i = 0; i < self->count; i++)
        if (shares[i].cutoff.end > rest.first)
            end = wb_min(end, shares[i].cutoff.end);
    return end - rest.first;
}

static void add_tile(const combined *self, wb_range tile, void *scratch, wb_term *terms,
                     float *out) {
    const share *shares = atomic_load(&self->shares);
    const wb_formula *formula = &self->formula;
    wb_sum sum = {terms, self->count, NULL, formula->thinning, formula->votes, formula->normalizes};
    for (size_t at = 0, length; tile.first < tile.end; at += length, tile.first += length) {
        length = run_length(self, shares, tile);
        for (size_t i = 0; i < self->count; i++)
            terms[i] = term_at(self, i, shares[i],
                               wb_abreast_values(&self->inputs, scratch, i) + at, tile.first);
        if (self->inputs.count > self->count)
            sum.base = wb_abreast_values(&self->inputs, scratch, self->count) + at;
        wb_combiner()->add_terms(&sum, length, out + at);
    }
}

static wb_status add_span(const combined *self, wb_range rest, void *scratch, wb_term *terms,
                          float *out, wb_error *err) {
    for (size_t length; rest.first < rest.end; rest.first += length, out += length) {
        length = wb_abreast_length(&self->inputs, rest);
        WB_TRY(wb_abreast_read(&self->inputs, rest.first, length, scratch, err));
        add_tile(self, (wb_range){rest.first, rest.first + length}, scratch, terms, out);
    }
    return WB_OK;
}

static wb_status read_combined(const wb_source *source, uint64_t offset, size_t size, void *out,
                               wb_error *err) {
    const combined *self = (const combined *)source;
    wb_range span = {offset / sizeof(float), (offset + size) / sizeof(float)};
    void *scratch = aligned_alloc(64, self->inputs.scratch_size);
    wb_term *terms = malloc(self->count * sizeof *terms);
    wb_status status =
        scratch && terms ? add_span(self, span, scratch, terms, out, err) : wb_fail_memory(err);
    free(terms);
    free(scratch);
    return status;
}

/* ---- Sums over whole tensors ---------------------------------------------------------------- */

/* Adds to `sums` for the values of a tile from `at`, of which the first is at `piece.first`. */
typedef void piece_summer(const combined *self, void *scratch, size_t at, wb_range piece,
                          double *sums);

typedef struct summing {
    const combined *self;
    piece_summer *add;
    size_t width;
    double *sums; /* a row of `width` for each part */
} summing;

static wb_status sum_part(void *context, uint64_t part, void *scratch, wb_error *err) {
    const summing *job = context;
    const wb_abreast *inputs = &job->self->inputs;
    wb_range rest = wb_abreast_part(inputs, part);
    for (; rest.first < rest.end; rest.first += inputs->tile) {
        size_t length = wb_abreast_length(inputs, rest);
        WB_TRY(wb_abreast_read(inputs, rest.first, length, scratch, err));
        for (size_t at = 0; at < length; at += WB_LEAST_TILE) {
            wb_range piece = {rest.first + at, rest.first + wb_min(at + WB_LEAST_TILE, length)};
            job->add(job->self, scratch, at, piece, job->sums + part * job->width);
        }
    }
    return WB_OK;
}

/* Leaves the totals in the first row. The caller frees the sums, whatever the outcome. */
static wb_status sum_all(summing *work, const wb_run *run, wb_error *err) {
    const wb_abreast *inputs = &work->self->inputs;
    work->sums = calloc(inputs->part_count + 1, work->width * sizeof *work->sums);
    if (!work->sums)
        return wb_fail_memory(err);
    wb_job job = {sum_part, work, inputs->part_count, inputs->scratch_size, 0};
    WB_TRY(wb_parallel_for(&job, run, err));
    for (uint64_t i = work->width; i < job.count * work->width; i++)
        work->sums[i % work->width] += work->sums[i];
    return WB_OK;
}

static void sum_products(const combined *self, void *scratch, size_t at, wb_range piece,
                         double *sums) {
    wb_pair_sums more = wb_measures()->sum_pairs(wb_abreast_values(&self->inputs, scratch, 0) + at,
                                                 wb_abreast_values(&self->inputs, scratch, 1) + at,
                                                 piece.end - piece.first);
    sums[0] += more.aa;
    sums[1] += more.bb;
    sums[2] += more.ab;
}

static void sum_l1_norms(const combined *self, void *scratch, size_t at, wb_range piece,
                         double *sums) {
    const float *base = wb_abreast_values(&self->inputs, scratch, self->count) + at;
    for (size_t i = 0; i < self->count; i++) {
        const float *values = wb_abreast_values(&self->inputs, scratch, i) + at;
        wb_term term = term_at(self, i, (share){0}, values, piece.first);
        wb_l1_norms more = wb_combiner()->sum_sizes(&term, base, piece.end - piece.first);
        sums[2 * i] += more.whole;
        sums[2 * i + 1] += more.kept;
    }
}

/* ---- Preparing ------------------------------------------------------------------------------ */

static double norm_or_one(double sum_of_squares) {
    return sqrt(sum_of_squares) > LEAST_L2_NORM ? sqrt(sum_of_squares) : 1;
}

/* Tensors that are nearly parallel, or hold a NaN, keep the weights of a straight line. */
static wb_status weigh_by_angle(const combined *self, const wb_run *run, share *shares,
                                wb_error *err) {
    summing work = {self, sum_products, 3, NULL};
    wb_status status = sum_all(&work, run, err);
    const double *sums = work.sums;
    double cosine = status ? 1 : sums[2] / norm_or_one(sums[0]) / norm_or_one(sums[1]);
    for (size_t i = 0; i < 2 && fabs(cosine) <= GREATEST_COSINE; i++)
        shares[i].weight = (float)(sin(self->weights[i] * acos(cosine)) / sin(acos(cosine)));
    free(work.sums);
    return status;
}

/* The changes that the draws keep are scaled to have the L1 norm of them all. */
static wb_status find_rescales(const combined *self, const wb_run *run, share *shares,
                               wb_error *err) {
    summing work = {self, sum_l1_norms, 2 * self->count, NULL};
    wb_status status = sum_all(&work, run, err);
    for (size_t i = 0; i < self->count && !status; i++) {
        double whole = work.sums[2 * i], kept = work.sums[2 * i + 1];
        if (kept >= LEAST_L1_NORM && isfinite(whole))
            shares[i].rescale = (float)(whole / kept);
    }
    free(work.sums);
    return status;
}

static wb_status find_cutoffs(const combined *self, const wb_run *run, share *shares,
                              wb_error *err) {
    wb_tensor *const *inputs = self->source.inputs;
    uint64_t keep = wb_max((uint64_t)(self->formula.density * (double)self->inputs.size), 1);
    for (size_t i = 0; i < self->count; i++)
        WB_TRY(wb_find_cutoff(inputs[i], inputs[self->count], keep, run, &shares[i].cutoff, err));
    return WB_OK;
}

static wb_status find_shares(const combined *self, const wb_run *run, share *shares,
                             wb_error *err) {
    for (size_t i = 0; i < self->count; i++)
        shares[i] = (share){.weight = (float)self->weights[i], .rescale = 1};
    if (self->formula.is_spherical)
        return weigh_by_angle(self, run, shares, err);
    if (self->formula.thinning == WB_KEEP_AT_RANDOM)
        return find_rescales(self, run, shares, err);
    return self->formula.thinning == WB_KEEP_LARGEST ? find_cutoffs(self, run, shares, err) : WB_OK;
}

static wb_status prepare_combined(wb_source *source, const wb_pass *pass, wb_error *err) {
    combined *self = (combined *)source;
    if (atomic_load(&self->shares))
        return WB_OK;
    share *shares = malloc(self->count * sizeof *shares), *none = NULL;
    wb_status status = shares ? find_shares(self, pass->run, shares, err) : wb_fail_memory(err);
    if (status || !atomic_compare_exchange_strong(&self->shares, &none, shares))
        free(shares);
    return status;
}

/* ---- Making one ----------------------------------------------------------------------------- */

static void destroy_combined(wb_source *source) {
    free(atomic_load(&((combined *)source)->shares));
}

static wb_source *combined_new(const wb_tensor *const *tensors, size_t count, const wb_tensor *base,
                               const wb_formula *formula) {
    static const wb_source_ops ops = {
        .prepare = prepare_combined, .read = read_combined, .destroy = destroy_combined};
    combined *self = wb_source_new_with_inputs(sizeof *self + count * sizeof *self->weights, &ops,
                                               tensors[0]->size * sizeof(float), count + !!base);
    if (!self)
        return NULL;
    wb_source *source = &self->source;
    for (size_t i = 0; i < count; i++)
        source->inputs[i] = wb_tensor_retain(wb_tensor_exact(tensors[i]));
    if (base)
        source->inputs[count] = wb_tensor_retain(wb_tensor_exact(base));
    for (size_t i = 0; i < source->input_count; i++)
        wb_source_raise_grain(source, wb_tensor_step(source->inputs[i], 1) * sizeof(float));
    source->unit = sizeof(float);
    /* After a pass over the inputs, the turn ends, so that they are read again from the cache. */
    if (formula->is_spherical || formula->thinning != WB_KEEP_ALL)
        source->loaded_size = source->size;
    self->count = count;
    self->inputs = wb_abreast_of(source->inputs, source->input_count);
    self->formula = *formula;
    self->formula.weights = memcpy(self->weights, formula->weights, count * sizeof *self->weights);
    return source;
}

wb_status wb_tensor_combine(wb_str name, const wb_tensor *const *tensors, size_t count,
                            const wb_tensor *base, const wb_formula *formula, wb_tensor **out,
                            wb_error *err) {
    wb_form form = wb_form_as(&tensors[0]->form, WB_ENCODING(WB_F32));
    return wb_tensor_of_source(name, &form, combined_new(tensors, count, base, formula), out, err);
}

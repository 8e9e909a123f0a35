/* The chooser that fits a GGUF into a size. It encodes a sample of each matrix's rows in every
 * type, turns the errors into estimates of KL divergence, and spends the bytes where they help. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "codec/encode.h"
#include "compute/calibrated.h"
#include "formats/gguf/gguf.h"
#include "os/parallel.h"
#include "write/budget.h"
#include "write/llama_cpp.h"

enum { SAMPLE_ROWS = 48, SUPERBLOCK = 256 };
enum { SHARD_HEADER = 256 }; /* more than a shard adds; at worst each tensor has its own */

/* The types with blocks of 32 are each beaten by one with superblocks, wherever that fits. */
static const wb_encoding_id for_superblocks[] = {
    WB_IQ1_S, WB_IQ1_M,  WB_IQ2_XXS, WB_IQ2_XS, WB_IQ2_S, WB_Q2_K, WB_IQ3_XXS, WB_IQ3_S,
    WB_Q3_K,  WB_IQ4_XS, WB_Q4_K,    WB_Q5_K,   WB_Q6_K,  WB_Q8_0, WB_F16};
static const wb_encoding_id for_other_rows[] = {WB_MXFP4, WB_IQ4_NL, WB_Q4_0, WB_Q4_1,
                                                WB_Q5_0,  WB_Q5_1,   WB_Q8_0, WB_F16};

/* Where a calibration gives no sensitivities: the divergence that an error as large as a matrix's
 * output would cause, summed over the layers. These are round figures from small models. */
/* clang-format off */
static const double usual_harm[WB_GROUP_COUNT] = {
    [WB_GROUP_HEAD] = 150, [WB_GROUP_EMBEDDING] = 2, [WB_GROUP_OTHER] = 4,
    [WB_GROUP_QUERY] = 1.5, [WB_GROUP_KEY] = 3.5, [WB_GROUP_VALUE] = 6, [WB_GROUP_ATTENTION_OUTPUT] = 1,
    [WB_GROUP_GATE] = 2.5, [WB_GROUP_UP] = 2.5, [WB_GROUP_DOWN] = 3,
};
/* clang-format on */

/* A matrix to decide. Its offers are an item of the budget. */
typedef struct matrix {
    wb_choice *choice;
    const wb_encoding *encodings[WB_MOST_OFFERS];
    size_t sampled; /* the first so many; one more is its own encoding, which loses nothing */
} matrix;

typedef struct fitter {
    wb_choices *choices;
    matrix *matrices;
    wb_item *items;
    size_t count;
    uint32_t alignment;
    uint64_t fixed; /* the bytes of everything else in the file */
    uint64_t layers, weights;
} fitter;

static uint64_t stored_bytes(const fitter *f, const wb_tensor *tensor,
                             const wb_encoding *encoding) {
    wb_form form = wb_form_as(&tensor->form, encoding);
    uint64_t bytes = wb_tensor_nbytes(tensor);
    wb_form_bytes(&form, &bytes);
    return wb_round_up(bytes, f->alignment);
}

/* What GGUF has no code for is decoded, to f32 at most. */
static uint64_t decided_bytes(const fitter *f, const wb_choice *choice) {
    const wb_encoding *stored = wb_chosen_encoding(choice);
    wb_form form = wb_form_as(&choice->tensor->form, stored);
    if (choice->skipped)
        return 0;
    return stored_bytes(f, choice->tensor,
                        wb_format_gguf.holds(&form) ? stored : WB_ENCODING(WB_F32));
}

static void offer(const fitter *f, matrix *m, wb_item *item, const wb_encoding *encoding) {
    m->encodings[item->count] = encoding;
    item->bytes[item->count++] = stored_bytes(f, m->choice->tensor, encoding);
}

static bool can_stay(const wb_tensor *tensor) {
    const wb_encoding *own = tensor->form.encoding;
    return wb_format_gguf.holds(&tensor->form) && !wb_encoding_is_new_in_ggml(own) &&
           wb_llama_cpp_multiplies(own);
}

static void add_matrix(fitter *f, wb_choice *choice) {
    const wb_tensor *tensor = choice->tensor;
    matrix *m = &f->matrices[f->count];
    wb_item *item = &f->items[f->count++];
    uint64_t width = wb_form_row_length(&tensor->form);
    const wb_encoding_id *ids = width % SUPERBLOCK ? for_other_rows : for_superblocks;
    size_t count = width % SUPERBLOCK ? WB_COUNT(for_other_rows) : WB_COUNT(for_superblocks);
    uint64_t limit = can_stay(tensor) ? stored_bytes(f, tensor, tensor->form.encoding) : UINT64_MAX;
    m->choice = choice;
    for (size_t i = 0; i < count; i++) {
        const wb_encoding *encoding = WB_ENCODING(ids[i]);
        if (width % encoding->block_elements == 0 && stored_bytes(f, tensor, encoding) < limit &&
            (choice->inputs.squares || !wb_encoder_needs_importance(encoding)))
            offer(f, m, item, encoding);
    }
    m->sampled = item->count;
    if (can_stay(tensor))
        offer(f, m, item, tensor->form.encoding);
    f->weights += tensor->size;
}

/* The writer measures the tensors as they are, since their types do not change the header's size.
 */
static wb_status measure_header(fitter *f, wb_model *labelled, wb_error *err) {
    const wb_choices *choices = f->choices;
    wb_sink sink = {.shard = {.count = 1}};
    uint64_t data = 0;
    WB_TRY(wb_add_every_label(choices, labelled, err));
    f->alignment = choices->options->alignment;
    if (f->alignment == 0 && !wb_gguf_alignment(labelled, &f->alignment))
        f->alignment = WB_GGUF_DEFAULT_ALIGNMENT; /* the writer is about to refuse it */
    for (const wb_choice *choice = choices->begin; choice < choices->end; choice++) {
        if (choice->skipped)
            continue;
        WB_TRY(wb_model_add(labelled, choice->tensor->name, choice->tensor, err));
        data += wb_round_up(wb_tensor_nbytes(choice->tensor), f->alignment);
    }
    WB_TRY(wb_gguf_write(labelled, choices->options, &sink, err));
    f->fixed = sink.size - data;
    if (choices->options->max_shard_size)
        f->fixed += (wb_model_count(labelled) + 1) * (SHARD_HEADER + (uint64_t)f->alignment);
    return WB_OK;
}

static void list_matrices(fitter *f) {
    for (wb_choice *choice = f->choices->begin; choice < f->choices->end; choice++) {
        const wb_tensor *tensor = choice->tensor;
        f->layers = wb_max(f->layers, (uint64_t)(wb_role_of(tensor->name).layer + 1));
        if (!choice->by_default || !wb_encoding_holds_weights(tensor->form.encoding))
            f->fixed += decided_bytes(f, choice);
        else
            add_matrix(f, choice);
    }
}

static wb_status require_room(const fitter *f, wb_error *err) {
    uint64_t least = f->fixed;
    for (const wb_item *item = f->items; item < f->items + f->count; item++)
        least += item->bytes[wb_item_smallest(item)];
    if (least <= f->choices->options->size)
        return WB_OK;
    return wb_fail(
        err, WB_ERR_ARGUMENT,
        "the model does not fit in %" PRIu64 " bytes: the smallest size that can be met%s "
        "is %" PRIu64,
        f->choices->options->size, f->choices->calibration ? "" : " without calibration", least);
}

/* What turns the squared error of a matrix's outputs into KL divergence. To second order, that is
 * half of its product with the mean square of the loss's gradient. */
static double harm_of(const fitter *f, const wb_choice *choice, double signal) {
    const wb_inputs *inputs = &choice->inputs;
    if (inputs->sensitivity > 0 && inputs->tokens > 0)
        return inputs->sensitivity / 2 / (inputs->moments ? 1 : inputs->tokens);
    double harm = usual_harm[wb_llama_cpp_group(f->choices->model, choice->tensor)];
    if (wb_role_of(choice->tensor->name).layer >= 0)
        harm /= (double)f->layers;
    return signal > 0 ? harm / signal : 0;
}

static wb_status sample(const fitter *f, const matrix *m, wb_item *item, wb_error *err) {
    wb_encode_options how = wb_encode_options_for(f->choices, m->choice);
    double signal = 0;
    how.run.progress = NULL;
    if (m->sampled == 0 || m->choice->tensor->size == 0)
        return WB_OK;
    WB_TRY(wb_estimate_errors(m->choice->tensor, &how, m->encodings, m->sampled, SAMPLE_ROWS,
                              item->errors, &signal, err));
    for (size_t i = 0; i < m->sampled; i++)
        item->errors[i] *= harm_of(f, m->choice, signal);
    return WB_OK;
}

static wb_status fit(fitter *f, wb_error *err) {
    const wb_write_options *options = f->choices->options;
    wb_model *labelled;
    WB_TRY(wb_model_new(f->choices->model, &labelled, err));
    wb_status status = measure_header(f, labelled, err);
    wb_model_release(labelled);
    WB_TRY(status);
    list_matrices(f);
    WB_TRY(require_room(f, err));
    uint64_t done = 0;
    for (size_t i = 0; i < f->count; i++) {
        WB_TRY(wb_run_tick(&options->run, done, f->weights, err));
        WB_TRY(sample(f, &f->matrices[i], &f->items[i], err));
        done += f->matrices[i].choice->tensor->size;
    }
    wb_spend(f->items, f->count, options->size - f->fixed);
    for (size_t i = 0; i < f->count; i++) {
        wb_decide(f->matrices[i].choice, f->matrices[i].encodings[f->items[i].taken]);
        f->matrices[i].choice->expected_error = f->items[i].errors[f->items[i].taken];
    }
    return WB_OK;
}

wb_status wb_choose_by_size(wb_choices *choices, wb_error *err) {
    if (!choices->options->size)
        return WB_OK;
    size_t most = wb_model_count(choices->model) + 1;
    fitter f = {.choices = choices};
    f.matrices = calloc(most, sizeof *f.matrices);
    f.items = calloc(most, sizeof *f.items);
    wb_status status = f.matrices && f.items ? fit(&f, err) : wb_fail_memory(err);
    free(f.matrices);
    free(f.items);
    return status;
}

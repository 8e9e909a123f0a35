#include "write/mixes.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/text.h"
#include "model/report.h"

/* The layers in which a projection gets more bits. */
typedef enum span {
    NOWHERE,
    FIRST_TWO,
    FIRST_FOUR,
    FIRST_SIXTEENTH,
    FIRST_EIGHTH,
    SPREAD /* the first and last eighths, and every third layer between them */
} span;

typedef struct recipe {
    wb_encoding_id usual, raised;
    span where;
} recipe;

struct wb_mix {
    const char *name;
    uint32_t file_type;
    wb_encoding_id rest, attention_output;
    recipe value, down;
};

/* A mix, and what its choices depend on in one model. */
typedef struct wb_mixer {
    const wb_mix *mix;
    wb_buffer value_layers; /* of uint64_t, sorted: the layer of each value projection */
    uint64_t layers;
    bool tied, falcon, eight_experts, seventy_billion;
} wb_mixer;

/* clang-format off */
#define ALWAYS(id) {id, id, NOWHERE}
static const wb_mix mixes[] = {
    {"q3_k_s", 11, WB_Q3_K, WB_Q3_K, ALWAYS(WB_Q3_K),                ALWAYS(WB_Q3_K)},
    {"q3_k_m", 12, WB_Q3_K, WB_Q4_K, {WB_Q4_K, WB_Q5_K, FIRST_TWO},  {WB_Q4_K, WB_Q5_K, FIRST_SIXTEENTH}},
    {"q3_k_l", 13, WB_Q3_K, WB_Q5_K, ALWAYS(WB_Q5_K),                ALWAYS(WB_Q5_K)},
    {"q4_k_s", 14, WB_Q4_K, WB_Q4_K, {WB_Q4_K, WB_Q5_K, FIRST_FOUR}, {WB_Q4_K, WB_Q5_K, FIRST_EIGHTH}},
    {"q4_k_m", 15, WB_Q4_K, WB_Q4_K, {WB_Q4_K, WB_Q6_K, SPREAD},     {WB_Q4_K, WB_Q6_K, SPREAD}},
    {"q5_k_s", 16, WB_Q5_K, WB_Q5_K, ALWAYS(WB_Q5_K),                ALWAYS(WB_Q5_K)},
    {"q5_k_m", 17, WB_Q5_K, WB_Q5_K, {WB_Q5_K, WB_Q6_K, SPREAD},     {WB_Q5_K, WB_Q6_K, SPREAD}},
};

/* clang-format on */

const wb_mix *wb_mix_find(const char *name) {
    for (size_t i = 0; i < WB_COUNT(mixes); i++)
        if (wb_str_is_caseless(wb_cstr(name), mixes[i].name))
            return &mixes[i];
    return NULL;
}

static bool is_named(const wb_tensor *tensor, const char *part) {
    return wb_str_find(tensor->name, part) != SIZE_MAX;
}

static bool is_value_projection(const wb_tensor *tensor) {
    return is_named(tensor, "attn_v.weight") || is_named(tensor, "attn_qkv.weight") ||
           is_named(tensor, "attn_kv_b.weight");
}

static bool find_layer(const wb_tensor *tensor, uint64_t *layer) {
    *layer = 0;
    if (!wb_str_starts_with(tensor->name, "blk."))
        return false;
    wb_str rest = wb_str_after(tensor->name, strlen("blk."));
    size_t digits = wb_str_find(rest, ".");
    return digits != SIZE_MAX && wb_str_to_u64((wb_str){rest.data, digits}, layer) &&
           *layer < WB_MAX_TENSORS;
}

static int64_t setting(const wb_model *model, const char *suffix, int64_t otherwise) {
    const wb_value *value = wb_model_hyperparameter(model, suffix);
    int64_t number;
    return value && wb_value_to_int(value, &number) ? number : otherwise;
}

/* These share each value head among eight query heads, so more bits there cost little. */
static bool is_seventy_billion(const wb_model *model, uint64_t layers) {
    wb_str architecture = wb_model_text(model, "general.architecture");
    int64_t heads = setting(model, "attention.head_count", 0);
    bool grouped = setting(model, "attention.head_count_kv", heads) != heads;
    return layers == 80 && ((wb_str_is(architecture, "llama") && grouped) ||
                            wb_str_is(architecture, "qwen2") || wb_str_is(architecture, "deci"));
}

static int compare_layers(const void *a, const void *b) {
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

static wb_status start(wb_mixer *mixer, const wb_mix *mix, const wb_model *model, wb_error *err) {
    *mixer = (wb_mixer){.mix = mix};
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++) {
        uint64_t layer;
        if (find_layer(tensor, &layer))
            mixer->layers = wb_max(mixer->layers, layer + 1);
        if (is_value_projection(tensor))
            wb_buffer_put(&mixer->value_layers, &layer, sizeof layer);
    }
    WB_TRY(wb_buffer_check(&mixer->value_layers, err));
    if (wb_model_count(model) && !mixer->layers &&
        !wb_model_find(model, wb_cstr("token_embd.weight")))
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "%s picks each tensor's encoding by its GGUF name, and these tensors have "
                       "other names: convert with names=\"gguf\" from Python or the command line, "
                       "or ask for one encoding, such as %s",
                       mix->name, WB_ENCODING(mix->rest)->name);
    if (mixer->value_layers.size)
        qsort(mixer->value_layers.data, mixer->value_layers.size / sizeof(uint64_t),
              sizeof(uint64_t), compare_layers);
    mixer->tied = !wb_model_find(model, wb_cstr("output.weight"));
    mixer->falcon = wb_str_is(wb_model_text(model, "general.architecture"), "falcon");
    mixer->eight_experts = setting(model, "expert_count", 0) == 8;
    mixer->seventy_billion = is_seventy_billion(model, mixer->layers);
    return WB_OK;
}

static bool covers(span where, uint64_t index, uint64_t count) {
    switch (where) {
    case FIRST_TWO:
        return index < 2;
    case FIRST_FOUR:
        return index < 4;
    case FIRST_SIXTEENTH:
        return index < count / 16;
    case FIRST_EIGHTH:
        return index < count / 8;
    case SPREAD:
        return index < count / 8 || index >= 7 * count / 8 || (index - count / 8) % 3 == 2;
    default:
        return false;
    }
}

static wb_encoding_id follow(recipe how, uint64_t index, uint64_t count) {
    return covers(how.where, index, count) ? how.raised : how.usual;
}

/* Not every layer need have attention, so these are counted among themselves. */
static wb_encoding_id for_value(const wb_mixer *mixer, uint64_t layer) {
    const uint64_t *layers = (const uint64_t *)mixer->value_layers.data;
    size_t count = mixer->value_layers.size / sizeof *layers;
    const uint64_t *own = bsearch(&layer, layers, count, sizeof *layers, compare_layers);
    wb_encoding_id id = follow(mixer->mix->value, (uint64_t)(own - layers), count);
    return mixer->seventy_billion && (id == WB_Q3_K || id == WB_Q4_K) ? WB_Q5_K : id;
}

static wb_encoding_id for_falcon_down(const wb_mixer *mixer, uint64_t layer) {
    const wb_mix *mix = mixer->mix;
    bool early = covers(FIRST_SIXTEENTH, layer, mixer->layers);
    bool spread = covers(SPREAD, layer, mixer->layers);
    if (mix == wb_mix_find("q3_k_m"))
        return early ? WB_Q5_K : spread ? WB_Q4_K : WB_Q3_K;
    if (mix == wb_mix_find("q4_k_m"))
        return early ? WB_Q6_K : spread ? WB_Q5_K : WB_Q4_K;
    if (mix == wb_mix_find("q3_k_l") || mix == wb_mix_find("q4_k_s"))
        return WB_Q4_K;
    return follow(mix->down, layer, mixer->layers);
}

static wb_encoding_id for_attention_output(const wb_mixer *mixer) {
    const wb_mix *mix = mixer->mix;
    bool large = mix == wb_mix_find("q3_k_l");
    if (mixer->falcon)
        return large ? WB_Q4_K : mix->rest;
    if (mixer->eight_experts)
        return large ? mix->rest : WB_Q5_K;
    return mix->attention_output;
}

static wb_encoding_id by_role(const wb_mixer *mixer, const wb_tensor *tensor) {
    uint64_t layer;
    find_layer(tensor, &layer);
    if (wb_str_is(tensor->name, "output.weight") ||
        (mixer->tied && wb_str_ends_with(tensor->name, "token_embd.weight")))
        return mixer->falcon ? WB_Q8_0 : WB_Q6_K;
    if (mixer->eight_experts && (is_value_projection(tensor) || is_named(tensor, "attn_k.weight")))
        return WB_Q8_0;
    if (is_value_projection(tensor))
        return for_value(mixer, layer);
    if (is_named(tensor, "ffn_down"))
        return mixer->falcon ? for_falcon_down(mixer, layer)
                             : follow(mixer->mix->down, layer, mixer->layers);
    return is_named(tensor, "attn_output.weight") ? for_attention_output(mixer) : mixer->mix->rest;
}

/* Of about the same quality, in blocks of 32. */
static wb_encoding_id smaller_blocks(wb_encoding_id id) {
    return id == WB_Q3_K ? WB_Q4_0 : id == WB_Q4_K ? WB_Q5_0 : id == WB_Q5_K ? WB_Q5_1 : WB_Q8_0;
}

static const wb_encoding *choose(const wb_mixer *mixer, const wb_tensor *tensor,
                                 wb_report *report) {
    const wb_encoding *wanted = WB_ENCODING(by_role(mixer, tensor));
    uint64_t row = tensor->form.shape[tensor->form.ndim - 1];
    if (row % wanted->block_elements == 0)
        return wanted;
    const wb_encoding *fallback = WB_ENCODING(smaller_blocks(wanted->id));
    if (row % fallback->block_elements)
        fallback = WB_ENCODING(WB_F16);
    wb_report_add(report, WB_NOTE_FALLBACK,
                  "tensor '%.*s' is %s instead of %s: its rows of %" PRIu64
                  " are not whole blocks of %" PRIu32,
                  WB_SHOW(tensor->name), fallback->name, wanted->name, row, wanted->block_elements);
    return fallback;
}

wb_status wb_choose_by_mix(wb_choices *choices, wb_error *err) {
    if (!choices->mix)
        return WB_OK;
    wb_mixer mixer;
    wb_status status = start(&mixer, choices->mix, choices->model, err);
    for (wb_choice *choice = choices->begin; choice < choices->end && !status; choice++)
        if (!choice->decided && wb_encoding_holds_weights(choice->tensor->form.encoding))
            wb_decide(choice, choose(&mixer, choice->tensor, choices->report));
    wb_buffer_free(&mixer.value_layers);
    return status;
}

uint32_t wb_mix_file_type(const wb_mix *mix) {
    return mix->file_type;
}

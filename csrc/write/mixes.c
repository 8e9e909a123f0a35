#include "write/mixes.h"

#include <stdlib.h>

#include "arch/roles.h"
#include "base/bytes.h"
#include "base/text.h"
#include "write/llama_cpp.h"

/* clang-format off */
static const wb_mix mixes[] = {
    {"q1_0", WB_FILE_Q1_0, WB_Q1_0},           {"q2_0", WB_FILE_Q2_0, WB_Q2_0},
    {"tq1_0", WB_FILE_TQ1_0, WB_TQ1_0},        {"tq2_0", WB_FILE_TQ2_0, WB_TQ2_0},
    {"iq1_s", WB_FILE_IQ1_S, WB_IQ1_S},        {"iq1_m", WB_FILE_IQ1_M, WB_IQ1_M},
    {"iq2_xxs", WB_FILE_IQ2_XXS, WB_IQ2_XXS},  {"iq2_xs", WB_FILE_IQ2_XS, WB_IQ2_XS},
    {"iq2_s", WB_FILE_IQ2_S, WB_IQ2_XS},       {"iq2_m", WB_FILE_IQ2_M, WB_IQ2_S},
    {"q2_k_s", WB_FILE_Q2_K_S, WB_Q2_K},       {"q2_k", WB_FILE_Q2_K, WB_Q2_K},
    {"iq3_xxs", WB_FILE_IQ3_XXS, WB_IQ3_XXS},  {"iq3_xs", WB_FILE_IQ3_XS, WB_IQ3_S},
    {"iq3_s", WB_FILE_IQ3_S, WB_IQ3_S},        {"iq3_m", WB_FILE_IQ3_M, WB_IQ3_S},
    {"q3_k_s", WB_FILE_Q3_K_S, WB_Q3_K},       {"q3_k_m", WB_FILE_Q3_K_M, WB_Q3_K},
    {"q3_k", WB_FILE_Q3_K_M, WB_Q3_K},         {"q3_k_l", WB_FILE_Q3_K_L, WB_Q3_K},
    {"iq4_xs", WB_FILE_IQ4_XS, WB_IQ4_XS},     {"iq4_nl", WB_FILE_IQ4_NL, WB_IQ4_NL},
    {"q4_0", WB_FILE_Q4_0, WB_Q4_0},           {"q4_1", WB_FILE_Q4_1, WB_Q4_1},
    {"q4_k_s", WB_FILE_Q4_K_S, WB_Q4_K},       {"q4_k_m", WB_FILE_Q4_K_M, WB_Q4_K},
    {"q4_k", WB_FILE_Q4_K_M, WB_Q4_K},         {"mxfp4_moe", WB_FILE_MXFP4_MOE, WB_Q8_0},
    {"q5_0", WB_FILE_Q5_0, WB_Q5_0},           {"q5_1", WB_FILE_Q5_1, WB_Q5_1},
    {"q5_k_s", WB_FILE_Q5_K_S, WB_Q5_K},       {"q5_k_m", WB_FILE_Q5_K_M, WB_Q5_K},
    {"q5_k", WB_FILE_Q5_K_M, WB_Q5_K},         {"q6_k", WB_FILE_Q6_K, WB_Q6_K},
    {"q8_0", WB_FILE_Q8_0, WB_Q8_0},           {"f16", WB_FILE_F16, WB_F16},
    {"bf16", WB_FILE_BF16, WB_BF16},           {"f32", WB_FILE_F32, WB_F32},
};
/* clang-format on */

/* Which of a model's layers. */
typedef enum span {
    ALL_LAYERS,
    FIRST_TWO,
    FIRST_FOUR,
    FIRST_SIXTEENTH,
    FIRST_EIGHTH,
    MIDDLE, /* all but the first and last eighths */
    SPREAD  /* the first and last eighths, and every third layer between them */
} span;

/* What may be true of a model, or of one tensor. */
enum fact {
    GROUPED = 1 << 0,      /* four or more query heads share each value head */
    MANY_EXPERTS = 1 << 1, /* four or more */
    EIGHT_EXPERTS = 1 << 2,
    FALCON = 1 << 3,
    CALIBRATED = 1 << 4,
    UNCALIBRATED = 1 << 5,
    STACKED = 1 << 6, /* the tensor is several matrices */
    RAGGED = 1 << 7   /* its rows are not whole blocks of the mix's main encoding */
};

/* In these mixes, tensors of this group get the encoding, if all the facts hold. */
typedef struct exception {
    wb_role_group group;
    uint64_t mixes;
    unsigned facts;
    span layers;
    wb_encoding_id encoding;
} exception;

#define BIT(file_type) (UINT64_C(1) << (file_type))
#define IN(name) BIT(WB_FILE_##name)
#define QUANTIZED (~(IN(F32) | IN(F16) | IN(BF16) | IN(MXFP4_MOE)))
#define SMALLEST (IN(IQ1_S) | IN(IQ1_M) | IN(IQ2_XXS) | IN(IQ2_XS))
#define SMALL (IN(IQ2_S) | IN(IQ2_M))
#define UNDER_3_BITS (SMALLEST | SMALL)
#define IQ3 (IN(IQ3_XXS) | IN(IQ3_XS) | IN(IQ3_S) | IN(IQ3_M))
#define IQ4 (IN(IQ4_NL) | IN(IQ4_XS))
#define Q2_TO_Q4_K (IN(Q2_K) | IN(Q3_K_S) | IN(Q3_K_M) | IN(Q4_K_S) | IN(Q4_K_M))
#define EVERY_GROUP WB_GROUP_COUNT

/* The first row that applies decides. */
/* clang-format off */
static const exception exceptions[] = {
    {EVERY_GROUP,        IN(MXFP4_MOE),              STACKED,       ALL_LAYERS,      WB_MXFP4},

    {WB_GROUP_HEAD,      IN(Q8_0),                   0,             ALL_LAYERS,      WB_Q8_0},
    {WB_GROUP_HEAD,      QUANTIZED,                  FALCON,        ALL_LAYERS,      WB_Q8_0},
    {WB_GROUP_HEAD,      QUANTIZED,                  RAGGED,        ALL_LAYERS,      WB_Q8_0},
    {WB_GROUP_HEAD,      UNDER_3_BITS | IN(IQ3_XXS), 0,             ALL_LAYERS,      WB_Q5_K},
    {WB_GROUP_HEAD,      QUANTIZED,                  0,             ALL_LAYERS,      WB_Q6_K},

    {WB_GROUP_EMBEDDING, SMALLEST,                   0,             ALL_LAYERS,      WB_Q2_K},
    {WB_GROUP_EMBEDDING, SMALL | IN(IQ3_XXS),        0,             ALL_LAYERS,      WB_IQ3_S},
    {WB_GROUP_EMBEDDING, IN(TQ1_0) | IN(TQ2_0) | IN(Q2_0), 0,       ALL_LAYERS,      WB_Q4_K},

    {WB_GROUP_QUERY,     IN(IQ3_XS),                 0,             ALL_LAYERS,      WB_IQ3_XXS},
    {WB_GROUP_QUERY,     IN(IQ3_XXS),                0,             ALL_LAYERS,      WB_IQ2_S},

    {WB_GROUP_KEY,       UNDER_3_BITS,               EIGHT_EXPERTS, ALL_LAYERS,      WB_Q4_K},
    {WB_GROUP_KEY,       QUANTIZED,                  EIGHT_EXPERTS, ALL_LAYERS,      WB_Q8_0},
    {WB_GROUP_KEY,       IN(IQ3_XS),                 0,             ALL_LAYERS,      WB_IQ3_XXS},
    {WB_GROUP_KEY,       IN(IQ3_XXS),                0,             ALL_LAYERS,      WB_IQ2_S},

    {WB_GROUP_VALUE,     UNDER_3_BITS,               MANY_EXPERTS,  ALL_LAYERS,      WB_Q4_K},
    {WB_GROUP_VALUE,     QUANTIZED,                  EIGHT_EXPERTS, ALL_LAYERS,      WB_Q8_0},
    {WB_GROUP_VALUE,     UNDER_3_BITS | IQ3,         GROUPED,       ALL_LAYERS,      WB_Q4_K},
    {WB_GROUP_VALUE,     IN(Q2_K) | IN(Q2_K_S),      GROUPED,       ALL_LAYERS,      WB_Q4_K},
    {WB_GROUP_VALUE,     IQ4,                        GROUPED,       ALL_LAYERS,      WB_Q5_K},
    {WB_GROUP_VALUE,     SMALLEST,                   0,             ALL_LAYERS,      WB_Q2_K},
    {WB_GROUP_VALUE,     SMALL,                      0,             ALL_LAYERS,      WB_IQ3_S},
    {WB_GROUP_VALUE,     IN(Q2_K),                   0,             ALL_LAYERS,      WB_Q3_K},
    {WB_GROUP_VALUE,     IN(IQ3_XXS),                UNCALIBRATED,  ALL_LAYERS,      WB_IQ3_S},
    {WB_GROUP_VALUE,     IN(Q3_K_M),                 0,             FIRST_TWO,       WB_Q5_K},
    {WB_GROUP_VALUE,     IN(Q3_K_M) | IN(IQ3_M),     0,             ALL_LAYERS,      WB_Q4_K},
    {WB_GROUP_VALUE,     IN(Q3_K_L),                 0,             ALL_LAYERS,      WB_Q5_K},
    {WB_GROUP_VALUE,     IN(Q4_K_S),                 0,             FIRST_FOUR,      WB_Q5_K},
    {WB_GROUP_VALUE,     IN(Q4_K_M) | IN(Q5_K_M),    0,             SPREAD,          WB_Q6_K},

    {WB_GROUP_ATTENTION_OUTPUT, UNDER_3_BITS | IQ3 | IQ4 | Q2_TO_Q4_K, EIGHT_EXPERTS, ALL_LAYERS, WB_Q5_K},
    {WB_GROUP_ATTENTION_OUTPUT, IN(IQ1_S) | IN(IQ1_M), 0,           ALL_LAYERS,      WB_IQ2_XXS},
    {WB_GROUP_ATTENTION_OUTPUT, IN(IQ3_XXS),         FALCON,        ALL_LAYERS,      WB_IQ3_XXS},
    {WB_GROUP_ATTENTION_OUTPUT, SMALL | IN(IQ3_XXS), 0,             ALL_LAYERS,      WB_IQ3_S},
    {WB_GROUP_ATTENTION_OUTPUT, IN(Q2_K),            FALCON,        ALL_LAYERS,      WB_Q2_K},
    {WB_GROUP_ATTENTION_OUTPUT, IN(Q2_K),            0,             ALL_LAYERS,      WB_Q3_K},
    {WB_GROUP_ATTENTION_OUTPUT, IN(IQ3_M),           FALCON,        ALL_LAYERS,      WB_IQ3_S},
    {WB_GROUP_ATTENTION_OUTPUT, IN(Q3_K_M),          FALCON,        ALL_LAYERS,      WB_Q3_K},
    {WB_GROUP_ATTENTION_OUTPUT, IN(Q3_K_M) | IN(IQ3_M), 0,          ALL_LAYERS,      WB_Q4_K},
    {WB_GROUP_ATTENTION_OUTPUT, IN(Q3_K_L),          FALCON,        ALL_LAYERS,      WB_Q4_K},
    {WB_GROUP_ATTENTION_OUTPUT, IN(Q3_K_L),          EIGHT_EXPERTS, ALL_LAYERS,      WB_Q3_K},
    {WB_GROUP_ATTENTION_OUTPUT, IN(Q3_K_L),          0,             ALL_LAYERS,      WB_Q5_K},

    {WB_GROUP_GATE,      IN(IQ3_XS),                 0,             MIDDLE,          WB_IQ3_XXS},
    {WB_GROUP_UP,        IN(IQ3_XS),                 0,             MIDDLE,          WB_IQ3_XXS},

    {WB_GROUP_DOWN,      SMALLEST,                   0,             FIRST_EIGHTH,    WB_Q2_K},
    {WB_GROUP_DOWN,      SMALL,                      0,             FIRST_EIGHTH,    WB_IQ3_S},
    {WB_GROUP_DOWN,      IN(Q2_K),                   0,             ALL_LAYERS,      WB_Q3_K},
    {WB_GROUP_DOWN,      IN(Q2_K_S) | IN(IQ3_M),     0,             FIRST_EIGHTH,    WB_Q4_K},
    {WB_GROUP_DOWN,      IN(IQ3_M),                  EIGHT_EXPERTS, SPREAD,          WB_Q4_K},
    {WB_GROUP_DOWN,      IN(IQ3_XXS),                UNCALIBRATED,  FIRST_EIGHTH,    WB_Q4_K},
    {WB_GROUP_DOWN,      IN(IQ3_XXS),                UNCALIBRATED,  ALL_LAYERS,      WB_Q3_K},
    {WB_GROUP_DOWN,      IN(Q3_K_M),                 0,             FIRST_SIXTEENTH, WB_Q5_K},
    {WB_GROUP_DOWN,      IN(Q3_K_M),                 FALCON,        SPREAD,          WB_Q4_K},
    {WB_GROUP_DOWN,      IN(Q3_K_M),                 FALCON,        ALL_LAYERS,      WB_Q3_K},
    {WB_GROUP_DOWN,      IN(Q3_K_M),                 0,             ALL_LAYERS,      WB_Q4_K},
    {WB_GROUP_DOWN,      IN(Q4_K_M),                 FALCON,        FIRST_SIXTEENTH, WB_Q6_K},
    {WB_GROUP_DOWN,      IN(Q4_K_M),                 FALCON,        SPREAD,          WB_Q5_K},
    {WB_GROUP_DOWN,      IN(Q3_K_L) | IN(Q4_K_S),    FALCON,        ALL_LAYERS,      WB_Q4_K},
    {WB_GROUP_DOWN,      IN(Q3_K_L),                 0,             ALL_LAYERS,      WB_Q5_K},
    {WB_GROUP_DOWN,      IN(Q4_K_S),                 0,             FIRST_EIGHTH,    WB_Q5_K},
    {WB_GROUP_DOWN,      IN(Q4_K_M) | IN(Q5_K_M),    0,             SPREAD,          WB_Q6_K},
    {WB_GROUP_DOWN,      IQ4,                        UNCALIBRATED,  FIRST_EIGHTH,    WB_Q5_K},
    {WB_GROUP_DOWN,      IN(Q4_0),                   CALIBRATED,    FIRST_EIGHTH,    WB_Q4_1},
    {WB_GROUP_DOWN,      IN(Q5_0),                   CALIBRATED,    FIRST_EIGHTH,    WB_Q5_1},
};

/* Of about the same quality, in blocks of 32. */
static const struct { wb_encoding_id wanted, fallback; } fallbacks[] = {
    {WB_IQ1_S, WB_IQ4_NL},   {WB_IQ1_M, WB_IQ4_NL}, {WB_IQ2_XXS, WB_IQ4_NL}, {WB_IQ2_XS, WB_IQ4_NL},
    {WB_IQ2_S, WB_IQ4_NL},   {WB_IQ3_XXS, WB_IQ4_NL}, {WB_IQ3_S, WB_IQ4_NL}, {WB_IQ4_XS, WB_IQ4_NL},
    {WB_Q1_0, WB_Q4_0},      {WB_Q2_0, WB_Q4_0},    {WB_TQ1_0, WB_Q4_0},     {WB_TQ2_0, WB_Q4_0},
    {WB_Q2_K, WB_Q4_0},      {WB_Q3_K, WB_Q4_0},    {WB_Q4_K, WB_Q5_0},      {WB_Q5_K, WB_Q5_1},
    {WB_Q6_K, WB_Q8_0},      {WB_NVFP4, WB_Q4_0},
};
/* clang-format on */

const wb_mix *wb_mix_find(const char *name) {
    for (size_t i = 0; i < WB_COUNT(mixes); i++)
        if (wb_str_is_caseless(wb_cstr(name), mixes[i].name))
            return &mixes[i];
    return NULL;
}

wb_status wb_mix_get(const char *name, const wb_mix **out, wb_error *err) {
    *out = wb_mix_find(name);
    if (*out)
        return WB_OK;
    wb_buffer names = {0};
    for (size_t i = 0; i < WB_COUNT(mixes); i++)
        wb_buffer_printf(&names, "%s%s", i ? ", " : "", mixes[i].name);
    wb_status status = wb_buffer_check(&names, err);
    if (!status)
        status = wb_fail(err, WB_ERR_ARGUMENT, "there is no mix '%.64s': the mixes are %s", name,
                         names.data);
    wb_buffer_free(&names);
    return status;
}

const wb_mix *wb_mix_nearest(const wb_encoding *encoding) {
    const wb_mix *mix = wb_mix_find(encoding->name);
    if (!mix)
        return wb_mix_find("q4_k_m");
    /* A short name, such as q4_k, follows the full one that it stands for. */
    return mix > mixes && mix[-1].file_type == mix->file_type ? mix - 1 : mix;
}

bool wb_mix_needs_importance(const wb_mix *mix, const wb_encoding *encoding) {
    return mix->file_type == WB_FILE_Q2_K_S && encoding->id == WB_Q2_K;
}

const wb_encoding *wb_mix_fallback(const wb_encoding *wanted, uint64_t row_length) {
    for (size_t i = 0; i < WB_COUNT(fallbacks); i++) {
        const wb_encoding *fallback = WB_ENCODING(fallbacks[i].fallback);
        if (fallbacks[i].wanted == wanted->id && row_length % fallback->block_elements == 0)
            return fallback;
    }
    return WB_ENCODING(WB_F16);
}

/* ---- Choosing ------------------------------------------------------------------------------- */

/* A tensor that llama.cpp quantizes. */
typedef struct matrix {
    wb_choice *choice;
    wb_role_group group;
    int64_t layer;
    uint64_t rank; /* how many of its group come before it */
} matrix;

/* A mix, and what its choices depend on in one model. */
typedef struct mixer {
    const wb_mix *mix;
    matrix *matrices;
    size_t count;
    uint64_t layers, group_sizes[WB_GROUP_COUNT];
    unsigned facts;
    bool has_experts, is_seventy_billion;
} mixer;

/* Of the first layer, where each layer has its own. */
static int64_t setting(const wb_model *model, const char *suffix, int64_t otherwise) {
    const wb_value *value = wb_model_hyperparameter(model, suffix);
    wb_value first = value ? *value : wb_value_from_int(WB_TYPE_I64, otherwise);
    wb_value items = first;
    if (items.type == WB_TYPE_ARRAY)
        wb_value_next(&items, &first);
    int64_t number;
    return wb_value_to_int(&first, &number) ? number : otherwise;
}

static void find_facts(mixer *m, const wb_choices *choices) {
    wb_str family = wb_model_text(choices->model, "general.architecture");
    int64_t experts = setting(choices->model, "expert_count", 0);
    int64_t heads = setting(choices->model, "attention.head_count", 0);
    int64_t value_heads = setting(choices->model, "attention.head_count_kv", heads);
    m->facts = choices->calibration ? CALIBRATED : UNCALIBRATED;
    m->facts |= value_heads > 0 && heads / value_heads >= 4 ? GROUPED : 0;
    m->facts |= experts >= 4 ? MANY_EXPERTS : 0;
    m->facts |= experts == 8 ? EIGHT_EXPERTS : 0;
    m->facts |= wb_str_is(family, "falcon") ? FALCON : 0;
    m->has_experts = experts > 1;
    m->is_seventy_billion =
        m->layers == 80 &&
        ((wb_str_is(family, "llama") && heads != value_heads) || wb_str_is(family, "qwen2") ||
         wb_str_is(family, "qwen2vl") || wb_str_is(family, "deci") || wb_str_is(family, "olmo"));
}

static int by_layer_and_name(const void *a, const void *b) {
    const matrix *first = a, *second = b;
    if (first->layer != second->layer)
        return first->layer < second->layer ? -1 : 1;
    return wb_str_compare(first->choice->tensor->name, second->choice->tensor->name);
}

static void list_matrices(mixer *m, wb_choices *choices) {
    for (wb_choice *choice = choices->begin; choice < choices->end; choice++) {
        int64_t layer = wb_role_of(choice->tensor->name).layer;
        m->layers = wb_max(m->layers, (uint64_t)(layer + 1));
        if (wb_llama_cpp_quantizes(choice->tensor))
            m->matrices[m->count++] =
                (matrix){choice, wb_llama_cpp_group(choices->model, choice->tensor), layer, 0};
    }
    qsort(m->matrices, m->count, sizeof *m->matrices, by_layer_and_name);
    for (matrix *each = m->matrices; each < m->matrices + m->count; each++)
        each->rank = m->group_sizes[each->group]++;
}

/* llama-quantize numbers a group's tensors as it meets them, since not every layer has each. With
 * experts, its mixes of three bits and more read the feed-forward layer from the name instead. */
static bool is_within(const mixer *m, const matrix *tensor, span layers) {
    bool is_value = tensor->group == WB_GROUP_VALUE;
    bool by_name = m->has_experts && !is_value && !(BIT(m->mix->file_type) & UNDER_3_BITS);
    uint64_t index = by_name ? (uint64_t)tensor->layer : tensor->rank;
    uint64_t count = is_value ? m->group_sizes[WB_GROUP_VALUE] : m->layers;
    bool in_middle = index >= count / 8 && index < 7 * count / 8;
    switch (layers) {
    case FIRST_TWO:
        return index < 2;
    case FIRST_FOUR:
        return index < 4;
    case FIRST_SIXTEENTH:
        return index < count / 16;
    case FIRST_EIGHTH:
        return index < count / 8;
    case MIDDLE:
        return in_middle;
    case SPREAD:
        return !in_middle || (index - count / 8) % 3 == 2;
    default:
        return true;
    }
}

static wb_encoding_id look_up(const mixer *m, const matrix *tensor) {
    const wb_form *form = &tensor->choice->tensor->form;
    unsigned facts = m->facts;
    facts |= form->ndim > 2 && form->shape[form->ndim - 3] > 1 ? STACKED : 0;
    facts |= wb_form_row_length(form) % WB_ENCODING(m->mix->main)->block_elements ? RAGGED : 0;
    for (const exception *row = exceptions; row < exceptions + WB_COUNT(exceptions); row++)
        if ((row->group == tensor->group || row->group == EVERY_GROUP) &&
            row->mixes & BIT(m->mix->file_type) && !(row->facts & ~facts) &&
            is_within(m, tensor, row->layers))
            return row->encoding;
    return m->mix->main;
}

/* The largest models share each value head among eight query heads, so bits there cost little. */
static wb_encoding_id choose(const mixer *m, const matrix *tensor) {
    wb_encoding_id id = look_up(m, tensor);
    bool raised = m->is_seventy_billion && tensor->group == WB_GROUP_VALUE &&
                  !(BIT(m->mix->file_type) & UNDER_3_BITS) && (id == WB_Q3_K || id == WB_Q4_K);
    return raised ? WB_Q5_K : id;
}

wb_status wb_choose_by_mix(wb_choices *choices, wb_error *err) {
    if (!choices->mix)
        return WB_OK;
    mixer m = {.mix = choices->mix};
    m.matrices = calloc(wb_model_count(choices->model) + 1, sizeof *m.matrices);
    if (!m.matrices)
        return wb_fail_memory(err);
    list_matrices(&m, choices);
    find_facts(&m, choices);
    for (const matrix *each = m.matrices; each < m.matrices + m.count; each++)
        if (!each->choice->decided &&
            wb_encoding_holds_weights(each->choice->tensor->form.encoding))
            wb_decide(each->choice, WB_ENCODING(choose(&m, each)));
    free(m.matrices);
    return WB_OK;
}

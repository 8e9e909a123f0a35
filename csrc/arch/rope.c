#include "arch/rope.h"

#include <inttypes.h>
#include <math.h>

#include "base/text.h"

enum { MOST_DIMENSIONS = 1 << 16 };

#define USUAL_BASE 10000.0

typedef struct rope {
    wb_converter *converter;
    wb_reading *reading;
    wb_fields settings; /* under GGUF's keys */
    const char *prefix;
    wb_fields scaling; /* as in a config */
    wb_model *to;
    wb_report *report;
} rope;

static const char *key_of(const rope *self, const char *suffix) {
    return wb_reading_printf(self->reading, "%s%s", self->prefix, suffix);
}

static uint32_t context_of(const rope *self) {
    return wb_field_count(self->settings, key_of(self, "context_length"), WB_REQUIRED);
}

static uint32_t dimensions_of(const rope *self) {
    uint32_t width = wb_field_count(self->settings, key_of(self, "embedding_length"), 1);
    uint32_t heads = wb_field_count(self->settings, key_of(self, "attention.head_count"), 1);
    uint32_t head =
        wb_field_count(self->settings, key_of(self, "attention.key_length"), width / heads);
    return wb_field_count(self->settings, key_of(self, "rope.dimension_count"), head);
}

static double yarn_gain(double factor, double weight) {
    return 1 + 0.1 * weight * log(fmax(factor, 1));
}

/* Slow rotations are divided by the factor, fast ones are kept, and a ramp joins them. */
static const wb_json *llama3_divisors(const rope *self, wb_fields scaling) {
    double low = wb_field_real(scaling, "low_freq_factor", WB_REQUIRED);
    double high = wb_field_real(scaling, "high_freq_factor", WB_REQUIRED);
    double original = wb_field_count(scaling, "original_max_position_embeddings", WB_REQUIRED);
    double factor = wb_field_real(scaling, "factor", WB_REQUIRED);
    double base = wb_field_real(self->settings, key_of(self, "rope.freq_base"), USUAL_BASE);
    uint32_t dimensions = dimensions_of(self);
    wb_arena *arena = &self->reading->arena;
    wb_json *divisors = wb_json_new(arena, WB_JSON_ARRAY);
    for (uint32_t i = 0; i < dimensions && i < MOST_DIMENSIONS; i += 2) {
        double turns = pow(base, -((double)i / dimensions)) * original / (2 * M_PI);
        double kept = high > low ? fmin(fmax((turns - low) / (high - low), 0), 1) : turns >= low;
        wb_json_append(arena, divisors,
                       wb_json_real(arena, (float)(1 / (kept + (1 - kept) / factor))));
    }
    return divisors;
}

/* ---- From a config -------------------------------------------------------------------------- */

static void set_real(const rope *self, const char *suffix, double number) {
    wb_converter_set(self->converter, self->to, key_of(self, suffix),
                     wb_value_from_float(WB_TYPE_F32, number));
}

static void set_type(const rope *self, const char *type, double factor) {
    wb_converter_set_text(self->converter, self->to, key_of(self, "rope.scaling.type"),
                          wb_cstr(type));
    set_real(self, "rope.scaling.factor", factor);
}

static void set_divisors(const rope *self, const wb_json *divisors) {
    const wb_tensor *vector = wb_converter_vector(self->converter, divisors);
    WB_THEN(self->reading,
            wb_model_add(self->to, wb_cstr(WB_ROPE_DIVISORS), vector, self->reading->err));
}

static bool from_linear(const rope *self) {
    set_type(self, "linear", wb_field_real(self->scaling, "factor", WB_REQUIRED));
    return true;
}

/* llama.cpp takes these from its command line, never from the model. */
static void refuse_other_than(const rope *self, const char *key, const wb_json *only) {
    const wb_json *value = wb_field(self->scaling, key);
    if (value && !wb_json_equal(value, only))
        wb_converter_refuse(self->converter, self->scaling.where,
                            wb_reading_printf(self->reading,
                                              "llama.cpp runs YaRN only with %s = %s", key,
                                              wb_reading_show(self->reading, only)));
}

static bool from_yarn(const rope *self) {
    wb_arena *arena = &self->reading->arena;
    wb_fields scaling = self->scaling;
    refuse_other_than(self, "beta_fast", wb_json_integer(arena, 32));
    refuse_other_than(self, "beta_slow", wb_json_integer(arena, 1));
    refuse_other_than(self, "truncate", wb_json_bool(arena, true));
    uint32_t original =
        wb_field_count(scaling, "original_max_position_embeddings", context_of(self));
    double factor = wb_field_real(scaling, "factor", (double)context_of(self) / original);
    double usual = yarn_gain(factor, 1), gain = usual;
    if (wb_is_true(wb_field(scaling, "mscale")) && wb_is_true(wb_field(scaling, "mscale_all_dim")))
        gain = yarn_gain(factor, wb_field_real(scaling, "mscale", WB_REQUIRED)) /
               yarn_gain(factor, wb_field_real(scaling, "mscale_all_dim", WB_REQUIRED));
    gain = wb_field_real(scaling, "attention_factor", gain);
    set_type(self, "yarn", factor);
    wb_converter_set(self->converter, self->to,
                     key_of(self, "rope.scaling.original_context_length"),
                     wb_value_from_int(WB_TYPE_U32, original));
    if (gain != usual)
        set_real(self, "rope.scaling.attn_factor", gain / usual);
    return true;
}

static bool from_dynamic(const rope *self) {
    wb_report_add(self->report, WB_NOTE_LOSS,
                  "llama.cpp has no dynamic RoPE scaling: it agrees with transformers only for the "
                  "first %" PRIu32 " tokens",
                  context_of(self));
    return true;
}

static bool from_llama3(const rope *self) {
    set_divisors(self, llama3_divisors(self, self->scaling));
    return true;
}

static bool are_divisors(const rope *self, const wb_json *list) {
    double number;
    if (!wb_json_is(list, WB_JSON_ARRAY) || !list->count || list->count != dimensions_of(self) / 2)
        return false;
    WB_JSON_EACH(item, list) {
        if (!wb_json_to_double(item, &number) || !(number > 0 && number < 1e38))
            return false;
    }
    return true;
}

/* LongRoPE with one list for both lengths is a plain division by that list. */
static bool from_longrope(const rope *self) {
    const wb_json *factors = wb_field(self->scaling, "short_factor");
    if (!are_divisors(self, factors) ||
        !wb_json_equal(factors, wb_field(self->scaling, "long_factor")) ||
        wb_field_real(self->scaling, "attention_factor", 0) != 1)
        return false;
    set_divisors(self, factors);
    return true;
}

static bool lists(wb_fields options, const char *key, wb_str kind) {
    WB_JSON_EACH(item, wb_field_list(options, key, WB_JSON_STRING)) {
        if (wb_str_equal(item->text, kind))
            return true;
    }
    return false;
}

static bool express(const rope *self, wb_fields options, wb_str kind) {
    static const struct {
        const char *name;
        bool (*express)(const rope *self);
    } kinds[] = {{"linear", from_linear},
                 {"yarn", from_yarn},
                 {"dynamic", from_dynamic},
                 {"llama3", from_llama3},
                 {"longrope", from_longrope}};
    for (size_t i = 0; i < WB_COUNT(kinds); i++)
        if (wb_str_is(kind, kinds[i].name) && lists(options, "scalings", kind))
            return kinds[i].express(self);
    return wb_str_is(kind, "default") || lists(options, "described", kind);
}

static wb_fields find_scaling(wb_fields options, const wb_scope *config) {
    const wb_json *expression = wb_field(options, "parameters");
    wb_result found = wb_evaluate(config, expression);
    if (found.json && found.json->type != WB_JSON_OBJECT)
        wb_result_wrong(config, expression, found, "an object");
    wb_fields scaling = config->fields;
    scaling.json = wb_json_is(found.json, WB_JSON_OBJECT) ? found.json : NULL;
    scaling.prefix =
        wb_reading_printf(scaling.reading, "%s%s.", scaling.prefix, found.key ? found.key : "rope");
    return scaling;
}

void wb_rope_to_settings(wb_converter *converter, const wb_scope *config, wb_model *settings,
                         wb_report *report) {
    wb_fields options = wb_fields_part(converter->family.fields, "rope");
    if (!options.json || wb_converter_failed(converter))
        return;
    wb_scope made = wb_scope_of_metadata(&converter->family, settings);
    rope self = {converter,   &converter->reading,           made.fields,
                 made.prefix, find_scaling(options, config), settings,
                 report};
    wb_str kind = wb_field_text(
        self.scaling, wb_field(self.scaling, "rope_type") ? "rope_type" : "type", "default");
    if (!wb_field_flag(options, "partial", false) &&
        wb_field_real(self.scaling, "partial_rotary_factor", 1) != 1)
        kind = wb_cstr("partial");
    if (!express(&self, options, kind))
        wb_converter_refuse(converter, config->fields.where,
                            wb_reading_printf(self.reading,
                                              "'%.*s' RoPE cannot be expressed for llama.cpp's %s",
                                              WB_SHOW(kind), converter->family.architecture));
}

/* ---- To a config ---------------------------------------------------------------------------- */

static wb_json *new_scaling(const rope *self, const char *type, double factor, uint32_t original) {
    wb_arena *arena = &self->reading->arena;
    wb_json *scaling = wb_json_new(arena, WB_JSON_OBJECT);
    wb_json_set(arena, scaling, "rope_type", wb_json_string(arena, wb_cstr(type)));
    wb_json_set(arena, scaling, "factor", wb_json_real(arena, factor));
    if (original)
        wb_json_set(arena, scaling, "original_max_position_embeddings",
                    wb_json_integer(arena, original));
    return scaling;
}

static double number_of(const wb_json *value) {
    double number = 0;
    wb_json_to_double(value, &number);
    return number;
}

static bool are_close(const wb_json *a, const wb_json *b) {
    const wb_json *other = b ? b->first : NULL;
    WB_JSON_EACH(item, a) {
        if (!other || fabs(number_of(item) - number_of(other)) > 1e-5 * number_of(other))
            return false;
        other = other->next;
    }
    return true;
}

static const wb_json *to_divisors(const rope *self, const wb_json *divisors) {
    wb_arena *arena = &self->reading->arena;
    double largest = 0;
    WB_JSON_EACH(item, divisors) {
        largest = fmax(largest, number_of(item));
    }
    wb_json *scaling = new_scaling(self, "llama3", largest, 8192);
    wb_json_set(arena, scaling, "low_freq_factor", wb_json_real(arena, 1));
    wb_json_set(arena, scaling, "high_freq_factor", wb_json_real(arena, 4));
    if (are_close(divisors, llama3_divisors(
                                self, wb_fields_of_json(self->reading, scaling, WB_ROPE_DIVISORS))))
        return scaling;
    scaling = new_scaling(self, "longrope", 1, context_of(self));
    wb_json_set(arena, scaling, "short_factor", divisors);
    wb_json_set(arena, scaling, "long_factor", divisors);
    wb_json_set(arena, scaling, "attention_factor", wb_json_real(arena, 1));
    return scaling;
}

static const wb_json *to_yarn(const rope *self, double factor, double gain) {
    wb_arena *arena = &self->reading->arena;
    const char *key = key_of(self, "rope.scaling.original_context_length");
    wb_json *scaling =
        new_scaling(self, "yarn", factor, wb_field_count(self->settings, key, context_of(self)));
    if (gain != 1)
        wb_json_set(arena, scaling, "attention_factor",
                    wb_json_real(arena, gain * yarn_gain(factor, 1)));
    return scaling;
}

static const wb_json *stored_divisors(const rope *self, const wb_scope *settings) {
    if (!wb_model_find(settings->tensors, wb_cstr(WB_ROPE_DIVISORS)))
        return NULL;
    wb_json read = {.type = WB_JSON_STRING, .text = wb_cstr("values('" WB_ROPE_DIVISORS "')")};
    const wb_json *divisors = wb_evaluate(settings, &read).json;
    if (are_divisors(self, divisors))
        return divisors;
    wb_reading_fail(self->reading, WB_ERR_FORMAT,
                    "%s: " WB_ROPE_DIVISORS " must hold %" PRIu32 " positive numbers",
                    self->settings.where, dimensions_of(self) / 2);
    return NULL;
}

/* Zero means that there is none, and old files have another key for it. */
static double stored_factor(const rope *self) {
    const char *key = key_of(self, "rope.scaling.factor");
    if (!wb_is_true(wb_field(self->settings, key)))
        key = key_of(self, "rope.scale_linear");
    return wb_is_true(wb_field(self->settings, key)) ? wb_field_real(self->settings, key, 1) : 1;
}

const wb_json *wb_rope_to_config(wb_converter *converter, const wb_scope *settings) {
    if (!wb_field(converter->family.fields, "rope"))
        return NULL;
    rope self = {.converter = converter,
                 .reading = &converter->reading,
                 .settings = settings->fields,
                 .prefix = settings->prefix};
    wb_str kind = wb_field_text(self.settings, key_of(&self, "rope.scaling.type"), "linear");
    double factor = wb_str_is(kind, "none") ? 1 : stored_factor(&self);
    double gain = wb_field_real(self.settings, key_of(&self, "rope.scaling.attn_factor"), 1);
    const wb_json *divisors = stored_divisors(&self, settings);
    if (wb_str_is(kind, "yarn") && !divisors)
        return to_yarn(&self, factor, gain);
    bool is_linear = wb_str_is(kind, "linear") || wb_str_is(kind, "none");
    if (!is_linear || gain != 1 || (factor != 1 && divisors))
        wb_converter_refuse(
            converter, self.settings.where,
            wb_reading_printf(self.reading,
                              "its %srope.scaling keys cannot be expressed for transformers",
                              self.prefix));
    if (divisors)
        return to_divisors(&self, divisors);
    return factor != 1 ? new_scaling(&self, "linear", factor, 0)
                       : wb_json_new(&self.reading->arena, WB_JSON_NULL);
}

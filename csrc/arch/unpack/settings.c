/* What a model's config says of its packed weights: reading that, and taking it out. */
#include "arch/unpack/schemes.h"
#include "base/bytes.h"
#include "base/text.h"

#define CONFIG "config.json"
#define COMFY_KEY "_quantization_metadata"

/* Where the settings are, in the order of search. Older tools wrote only a file of their own. */
static const char *const config_keys[] = {"quantization", "quantization_config",
                                          "compression_config"};
static const struct {
    const char *name, *method;
} own_files[] = {{"quantize_config.json", "gptq"},
                 {"quant_config.json", "awq"},
                 {"hf_quant_config.json", "modelopt"},
                 {"quantization_config.json", ""}};

/* The word as the list spells it, whatever its case; or NULL. */
static const char *find_word(wb_str word, const char *const *words) {
    while (*words && !wb_str_is_caseless(word, *words))
        words++;
    return *words;
}

static void refuse_variant(const wb_scheme_settings *settings, const char *key, wb_str value) {
    wb_reading_fail(settings->fields.reading, WB_ERR_UNSUPPORTED,
                    "%s: %.*s weights with the %s '%.*s' cannot be unpacked: start from the model "
                    "that they were quantized from",
                    settings->fields.where, WB_SHOW(settings->method_name), key, WB_SHOW(value));
}

/* Which of the known words the key holds: the first if it is missing. */
static wb_str require_variant(const wb_scheme_settings *settings, wb_fields fields, const char *key,
                              const char *const *known) {
    wb_str value = wb_field_text(fields, key, known[0]);
    const char *word = find_word(value, known);
    if (!word)
        refuse_variant(settings, key, value);
    return word ? wb_cstr(word) : value;
}

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* 0 if it is missing, or -1, which stands for a whole row. */
static uint32_t stated_group_size(wb_fields fields) {
    double number;
    bool is_whole_row = wb_json_to_double(wb_field(fields, "group_size"), &number) && number == -1;
    return is_whole_row ? 0 : wb_field_index(fields, "group_size", 0);
}

static void allow_groups(wb_scheme_settings *settings, uint64_t rows, uint64_t columns) {
    wb_buffer_put(&settings->groups, &(wb_group_shape){rows, columns}, sizeof(wb_group_shape));
}

static void allow_blocks(wb_scheme_settings *settings, wb_fields fields, const char *key) {
    const wb_json *sides = wb_field_list(fields, key, WB_JSON_NUMBER);
    uint64_t rows, columns;
    if (sides->count == 2 && wb_json_to_u64(wb_json_at(sides, 0), &rows) &&
        wb_json_to_u64(wb_json_at(sides, 1), &columns) && rows && columns)
        allow_groups(settings, rows, columns);
    else
        wb_field_wrong(fields, key, "two positive whole numbers");
}

static void read_fp8(wb_scheme_settings *settings) {
    if (wb_field(settings->fields, "weight_block_size"))
        allow_blocks(settings, settings->fields, "weight_block_size");
}

static void read_config_group(wb_scheme_settings *settings, wb_fields weights) {
    wb_str strategy =
        require_variant(settings, weights, "strategy",
                        WORDS("", "tensor", "channel", "group", "tensor_group", "block"));
    uint32_t columns = stated_group_size(weights);
    if (wb_str_is(strategy, "block"))
        allow_blocks(settings, weights, "block_structure");
    else if (columns)
        allow_groups(settings, 1, columns);
    else if (wb_str_is(strategy, "channel") || wb_field(weights, "group_size"))
        allow_groups(settings, 1, 0); /* a scale for each row */
    else
        allow_groups(settings, 0, 0); /* one for the whole tensor */
    settings->bits = wb_field_index(weights, "num_bits", (int64_t)settings->bits);
    settings->all_have_zeros &= !wb_field_flag(weights, "symmetric", true);
}

static void read_compressed_tensors(wb_scheme_settings *settings) {
    const char *const *formats =
        WORDS("dense", "int-quantized", "float-quantized", "naive-quantized", "pack-quantized",
              "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized", "mixed-precision");
    wb_fields fields = settings->fields, groups = wb_fields_part(fields, "config_groups");
    const wb_json *transforms = wb_fields_part(fields, "transform_config").json;
    require_variant(settings, fields, "format", formats);
    require_variant(settings, wb_fields_part(fields, "sparsity_config"), "format", WORDS("dense"));
    if (transforms && transforms->count) /* the weights are rotated, and so must the inputs be */
        refuse_variant(settings, "setting", wb_cstr("transform_config"));
    if (!groups.json || !groups.json->count)
        return;
    settings->all_have_zeros = true;
    WB_JSON_EACH(item, groups.json) {
        wb_fields group = wb_fields_item(fields, "config_groups", item);
        require_variant(settings, group, "format", formats);
        if (wb_field(group, "weights"))
            read_config_group(settings, wb_fields_part(group, "weights"));
    }
}

static void read_modelopt(wb_scheme_settings *settings) {
    wb_fields inner = wb_fields_part(settings->fields, "quantization");
    require_variant(settings, inner.json ? inner : settings->fields, "quant_algo",
                    WORDS("fp8", "fp8_per_channel_per_token", "fp8_pb_wo", "mxfp8", "w8a16",
                          "nvfp4", "w4a16_nvfp4", "w4a8_nvfp4_fp8", "w4a8_mxfp4_fp8",
                          "mixed_precision"));
}

static void read_gptq(wb_scheme_settings *settings) {
    const char *key =
        wb_field(settings->fields, "checkpoint_format") ? "checkpoint_format" : "format";
    wb_str format = require_variant(settings, settings->fields, key, WORDS("gptq", "gptq_v2"));
    settings->zeros_are_one_low = wb_str_is(format, "gptq");
    if (wb_field_flag(settings->fields, "is_marlin_format", false))
        refuse_variant(settings, "format", wb_cstr("marlin"));
}

static void read_awq(wb_scheme_settings *settings) {
    require_variant(settings, settings->fields, "version", WORDS("gemm"));
    require_variant(settings, settings->fields, "format", WORDS("gemm"));
    if (wb_str_is_caseless(wb_field_text(settings->fields, "backend", ""), "llm-awq"))
        refuse_variant(settings, "backend", wb_cstr("llm-awq"));
}

/* AutoRound writes the layouts of GPTQ and AWQ under a name of its own. */
static void read_auto_round(wb_scheme_settings *settings) {
    require_variant(settings, settings->fields, "data_type", WORDS("int", "int_sym", "int_asym"));
    if (!wb_field(settings->fields, "packing_format"))
        wb_field_wrong(settings->fields, "packing_format", "the name of a layout");
    wb_str format = require_variant(
        settings, settings->fields, "packing_format",
        WORDS("auto_round", "auto_round:gptqmodel", "auto_round:auto_gptq", "auto_round:auto_awq"));
    settings->zeros_are_one_low = wb_str_is(format, "auto_round:auto_gptq");
    if (wb_str_is(format, "auto_round:auto_awq"))
        settings->method = WB_METHOD_AWQ;
}

static const struct {
    const char *name;
    wb_method method;
    void (*read)(wb_scheme_settings *settings);
} methods[] = {
    {"fp8", WB_METHOD_FP8, read_fp8},
    {"mxfp8", WB_METHOD_FP8, read_fp8},
    {"fbgemm_fp8", WB_METHOD_FP8, NULL},
    {"compressed-tensors", WB_METHOD_COMPRESSED_TENSORS, read_compressed_tensors},
    {"modelopt", WB_METHOD_MODELOPT, read_modelopt},
    {"mxfp4", WB_METHOD_MXFP4, NULL},
    {"gptq", WB_METHOD_GPTQ, read_gptq},
    {"auto-round", WB_METHOD_GPTQ, read_auto_round},
    {"awq", WB_METHOD_AWQ, read_awq},
    {"bitsandbytes", WB_METHOD_BITSANDBYTES, NULL},
    {"mlx", WB_METHOD_MLX, NULL},
};

const char *wb_scheme_name(size_t index) {
    return index < WB_COUNT(methods) ? methods[index].name : NULL;
}

/* Some tools leave out quant_method, and are known by their other keys. */
static const char *implied_method(wb_fields fields) {
    if (wb_field(fields, "load_in_4bit") || wb_field(fields, "load_in_8bit"))
        return "bitsandbytes";
    if (wb_field(fields, "quant_algo"))
        return "modelopt";
    if (wb_field(fields, "desc_act"))
        return "gptq";
    return wb_field(fields, "bits") && wb_field(fields, "group_size") ? "mlx" : "";
}

/* Only MLX's "quantization" is ours: other models mean other things by that word. */
static const wb_json *settings_under(wb_fields config, const char *key) {
    const wb_json *found = wb_field(config, key);
    bool is_other = !strcmp(key, "quantization") && !wb_json_get(found, "group_size");
    return wb_json_is(found, WB_JSON_OBJECT) && found->count && !is_other ? found : NULL;
}

static wb_fields text_config(wb_fields config) {
    bool present = wb_json_is(wb_field(config, "text_config"), WB_JSON_OBJECT);
    return present ? wb_fields_part(config, "text_config") : config;
}

static bool find_in_config(wb_fields config, wb_scheme_settings *out) {
    for (size_t i = 0; i < WB_COUNT(config_keys); i++) {
        if (settings_under(config, config_keys[i])) {
            out->fields = wb_fields_part(config, config_keys[i]);
            out->method_name =
                wb_field_text(out->fields, "quant_method", implied_method(out->fields));
            return true;
        }
    }
    return false;
}

/* A config without a word of quantization is not parsed, so it may hold anything. */
static wb_fields relevant_config(wb_reading *reading, const wb_model *model) {
    const wb_value *file = wb_model_lookup(model, WB_FILES, wb_cstr(CONFIG));
    wb_str text = file ? file->data : wb_cstr("");
    wb_error ignored;
    bool relevant = !wb_json_clean(&text, &reading->arena, &ignored) &&
                    (wb_str_find(text, "\"quantization") != SIZE_MAX ||
                     wb_str_find(text, "\"compression_config") != SIZE_MAX);
    return relevant ? wb_fields_of_file(reading, model, CONFIG)
                    : wb_fields_of_json(reading, NULL, wb_model_label(model));
}

static bool find_settings(wb_reading *reading, const wb_model *model, wb_scheme_settings *out) {
    wb_fields config = relevant_config(reading, model);
    if (find_in_config(config, out) || find_in_config(text_config(config), out))
        return true;
    for (size_t i = 0; i < WB_COUNT(own_files); i++) {
        if (wb_model_has_file(model, own_files[i].name)) {
            out->fields = wb_fields_of_file(reading, model, own_files[i].name);
            out->method_name = wb_field_text(out->fields, "quant_method", own_files[i].method);
            return true;
        }
    }
    out->fields = wb_fields_of_json(reading, NULL, wb_model_label(model));
    return false;
}

wb_status wb_model_declares_scheme(const wb_model *model, bool *out, wb_error *err) {
    wb_reading reading = {.err = err};
    wb_scheme_settings settings = {0};
    *out = find_settings(&reading, model, &settings);
    return wb_reading_end(&reading, WB_OK);
}

static const wb_encoding *model_type(wb_fields config) {
    wb_fields places[] = {config, text_config(config)};
    for (size_t i = 0; i < WB_COUNT(places); i++) {
        const wb_json *type = wb_field(places[i], "dtype");
        type = type ? type : wb_field(places[i], "torch_dtype");
        if (wb_json_is_text(type, "bfloat16"))
            return WB_ENCODING(WB_BF16);
        if (wb_json_is_text(type, "float16"))
            return WB_ENCODING(WB_F16);
    }
    return WB_ENCODING(WB_F32);
}

static void read_method(wb_scheme_settings *settings) {
    for (size_t i = 0; i < WB_COUNT(methods); i++) {
        if (wb_str_is_caseless(settings->method_name, methods[i].name)) {
            settings->method = methods[i].method;
            settings->bits = wb_field_index(settings->fields, "bits", 0);
            settings->group_size = stated_group_size(settings->fields);
            if (methods[i].read)
                methods[i].read(settings);
            return;
        }
    }
    if (!settings->method_name.size)
        wb_field_wrong(settings->fields, "quant_method", "the name of a scheme");
    wb_reading_fail(
        settings->fields.reading, WB_ERR_UNSUPPORTED,
        "%s: the weights are packed by '%.*s', which is not a known scheme, so they can "
        "only be listed and copied: start from the model that they were quantized from",
        settings->fields.where, WB_SHOW(settings->method_name));
}

wb_status wb_scheme_settings_read(wb_reading *reading, const wb_model *model,
                                  wb_scheme_settings *out) {
    if (find_settings(reading, model, out))
        read_method(out);
    wb_fields config = wb_fields_of_file(reading, model, CONFIG);
    const wb_json *family = wb_field(config, "model_type");
    out->model_type = model_type(config);
    out->has_conv1d =
        out->method && wb_json_is(family, WB_JSON_STRING) &&
        find_word(family->text, WORDS("gpt2", "openai-gpt", "imagegpt", "decision_transformer"));
    wb_fields comfy = wb_fields_document(wb_fields_of_metadata(reading, model), COMFY_KEY);
    out->comfy_layers = wb_fields_part(comfy, "layers");
    reading->arena.failed |= out->groups.failed;
    return wb_reading_check(reading);
}

wb_status wb_require_known_scheme(const wb_model *model, wb_error *err) {
    wb_reading reading = {.err = err};
    wb_scheme_settings settings = {0};
    wb_status status = wb_scheme_settings_read(&reading, model, &settings);
    wb_buffer_free(&settings.groups);
    return wb_reading_end(&reading, status);
}

static wb_json *without_settings(wb_fields config, bool *changed) {
    wb_json *copy = wb_json_copy(&config.reading->arena, config.json);
    for (size_t i = 0; i < WB_COUNT(config_keys); i++) {
        if (settings_under(config, config_keys[i])) {
            wb_json_remove(copy, config_keys[i]);
            *changed = true;
        }
    }
    return copy;
}

static wb_status remove_from_config(wb_reading *reading, wb_model *model) {
    wb_fields config = relevant_config(reading, model), text = text_config(config);
    bool changed = false;
    if (!config.json)
        return wb_reading_check(reading);
    wb_json *edited = without_settings(config, &changed);
    if (text.json != config.json)
        wb_json_set(&reading->arena, edited, "text_config", without_settings(text, &changed));
    WB_TRY(wb_reading_check(reading));
    return changed ? wb_model_set_json_file(model, CONFIG, edited, WB_JSON_FILE, reading->err)
                   : WB_OK;
}

wb_status wb_scheme_settings_remove(wb_reading *reading, wb_model *model) {
    for (size_t i = 0; i < WB_COUNT(own_files); i++)
        WB_TRY(wb_model_unlink(model, WB_FILES, wb_cstr(own_files[i].name), reading->err));
    WB_TRY(wb_model_unlink(model, WB_METADATA, wb_cstr(COMFY_KEY), reading->err));
    return remove_from_config(reading, model);
}

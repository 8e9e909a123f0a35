#include "write/config_dtype.h"

#include "arch/family.h"
#include "base/text.h"

#define CONFIG "config.json"

static bool is_loaded_as_is(const wb_encoding *type) {
    return type->id == WB_F32 || type->id == WB_F16 || type->id == WB_BF16;
}

static const wb_encoding *new_type(const wb_choices *choices, const wb_model *planned) {
    const wb_encoding *common = NULL;
    bool any_cast = false, alike = true;
    for (const wb_choice *choice = choices->begin; choice < choices->end; choice++) {
        const wb_tensor *stored = wb_model_find(planned, choice->tensor->name);
        if (!stored || stored->form.ndim < 2 || !wb_encoding_holds_weights(stored->form.encoding))
            continue;
        const wb_encoding *type = stored->form.encoding;
        if (choice->tensor->unadapted && type->id == WB_F32)
            return type;
        any_cast |= choice->encoding && type != choice->tensor->form.encoding;
        alike &= !common || common == type;
        common = type;
    }
    return any_cast && alike && is_loaded_as_is(common) ? common : NULL;
}

/* The configs of a model's parts lie within its own, and may name a dtype too. */
static const wb_json *with_dtype(wb_arena *arena, const wb_json *config, const wb_json *dtype) {
    wb_json *edited = wb_json_new(arena, WB_JSON_OBJECT);
    WB_JSON_EACH(member, config) {
        const wb_json *value = member;
        if (wb_str_is(member->key, "dtype") || wb_str_is(member->key, "torch_dtype"))
            value = member->type == WB_JSON_STRING ? dtype : member;
        else if (member->type == WB_JSON_OBJECT && wb_json_get(member, "model_type"))
            value = with_dtype(arena, member, dtype);
        wb_json_add(arena, edited, member->key, value);
    }
    return edited;
}

static bool has_merged_tensor(const wb_choices *choices) {
    for (const wb_choice *choice = choices->begin; choice < choices->end; choice++)
        if (choice->tensor->unadapted)
            return true;
    return false;
}

static void store_config(wb_reading *reading, wb_model *planned, const wb_json *config) {
    if (wb_model_has_file(planned, CONFIG))
        WB_THEN(reading,
                wb_model_set_json_file(planned, CONFIG, config, WB_JSON_FILE, reading->err));
    else
        WB_THEN(reading, wb_model_set_json_key(planned, WB_HF_PREFIX CONFIG, config, WB_JSON_SPACED,
                                               reading->err));
}

wb_status wb_update_config_dtype(const wb_choices *choices, wb_model *planned, wb_error *err) {
    const wb_encoding *type = new_type(choices, planned);
    /* After a plain cast, the config that a GGUF keeps still names the type that the weights had.
     */
    if (!type || !(wb_model_has_file(planned, CONFIG) || has_merged_tensor(choices)))
        return WB_OK;
    wb_reading reading = {.err = err};
    const wb_json *config = wb_stored_file(&reading, planned, CONFIG).json;
    if (config) {
        const wb_json *dtype = wb_json_string(&reading.arena, wb_cstr(type->dtype));
        const wb_json *edited = with_dtype(&reading.arena, config, dtype);
        if (!wb_json_equal(edited, config))
            store_config(&reading, planned, edited);
    }
    wb_status status = wb_reading_end(&reading, WB_OK);
    /* A config that cannot be read is carried as it is, as by any other write. */
    return status == WB_ERR_FORMAT ? WB_OK : status;
}

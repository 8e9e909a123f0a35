/* Where each value of a model lies under the other convention. The rules are run on tensors that
 * hold their own addresses, so this cannot disagree with a conversion. */
#include "arch/naming.h"
#include "arch/settings.h"
#include "weightbox_private.h"

typedef struct addresses {
    wb_source source;
    uint64_t first;
} addresses;

static wb_status read_addresses(const wb_source *source, uint64_t offset, size_t size, void *out,
                                wb_error *err) {
    (void)err;
    uint64_t first = ((const addresses *)source)->first + offset / sizeof first;
    for (size_t i = 0; i < size / sizeof first; i++)
        wb_store_u64((char *)out + i * sizeof first, first + i);
    return WB_OK;
}

static wb_status add_addresses(wb_model *to, const wb_tensor *tensor, uint64_t index,
                               wb_error *err) {
    static const wb_source_ops ops = {.read = read_addresses};
    if (tensor->size >> WB_POSITION_BITS)
        return wb_fail(err, WB_ERR_UNSUPPORTED, "tensor '%.*s' is too large to trace",
                       WB_SHOW(tensor->name));
    wb_form form = wb_form_as(&tensor->form, WB_ENCODING(WB_UINT64));
    addresses *self = wb_source_new(sizeof *self, &ops, tensor->size * sizeof(uint64_t));
    if (self) {
        self->source.unit = sizeof(uint64_t);
        self->first = index << WB_POSITION_BITS;
    }
    wb_tensor *made;
    WB_TRY(wb_tensor_of_source(tensor->name, &form, (wb_source *)self, &made, err));
    return wb_model_adopt(to, made, err);
}

/* The model that holds its settings under GGUF's keys; NULL after a failure. */
static const wb_model *find_settings(wb_converter *converter, const wb_model *model) {
    wb_reading *reading = &converter->reading;
    wb_family *family = &converter->family;
    if (wb_has_gguf_names(model)) {
        if (wb_family_of_metadata(reading, model, family))
            return model;
        const wb_json *name = wb_field(wb_fields_of_metadata(reading, model), WB_ARCHITECTURE_KEY);
        wb_reading_fail(reading, WB_ERR_UNSUPPORTED,
                        "%s: " WB_ARCHITECTURE_KEY
                        " is %s, and its tensors cannot be matched with Hugging Face's: use the "
                        "model's own tensor names",
                        wb_model_label(model), wb_reading_show(reading, name));
        return NULL;
    }
    wb_fields config = wb_fields_of_file(reading, model, "config.json");
    if (wb_family_of_config(config, model, family))
        return wb_settings_of_config(converter, wb_family_text_config(family, config), NULL);
    wb_reading_fail(reading, WB_ERR_UNSUPPORTED,
                    "%s: matching its tensors with llama.cpp's takes GGUF names, or the "
                    "config.json of a known family",
                    wb_model_label(model));
    return NULL;
}

static void place_all(wb_converter *converter, const wb_model *probes, wb_arrangement *all,
                      wb_model *to) {
    const wb_family *family = &converter->family;
    wb_str root = all->how.to == WB_HF ? wb_usual_root(family) : wb_cstr("");
    wb_arrange(converter, probes, all);
    for (const wb_placed *placed = all->begin; placed != all->end; placed++) {
        wb_str name = wb_rooted_name(converter, placed, root);
        if (placed->match.rule && !wb_model_find(to, name))
            WB_THEN(&converter->reading,
                    wb_model_add(to, name, placed->tensor, converter->reading.err));
    }
}

static void keep_names(wb_converter *converter, const wb_model *model, const wb_model *probes,
                       wb_model *to) {
    bool styled = wb_model_lookup(model, WB_METADATA, wb_cstr(WB_ROPE_STYLE_KEY)) != NULL;
    bool moves = styled && find_settings(converter, model) &&
                 wb_is_interleaved(converter, model) != wb_family_interleaves(&converter->family);
    const wb_tensor *probe;
    for (size_t i = 0; !wb_converter_failed(converter) && (probe = wb_model_tensor(probes, i));
         i++) {
        wb_str name = probe->name;
        if (moves) {
            wb_scope scope = wb_scope_of_metadata(&converter->family, model);
            probe = wb_reorder(converter, &scope, probe, wb_family_interleaves(&converter->family));
        }
        WB_THEN(&converter->reading, wb_model_add(to, name, probe, converter->reading.err));
    }
}

static void rename_all(wb_converter *converter, const wb_model *model, const wb_model *probes,
                       wb_model *to) {
    const wb_family *family = &converter->family;
    const wb_model *settings = find_settings(converter, model);
    if (!settings)
        return;
    bool is_gguf = settings == model;
    wb_arrangement all = {.how = {.scope = wb_scope_of_metadata(family, settings),
                                  .to = is_gguf ? WB_HF : WB_GGUF,
                                  .moves_only = true}};
    all.how.interleaved =
        is_gguf ? wb_is_interleaved(converter, model) : wb_family_interleaves(family);
    wb_converter_set_text(converter, to, WB_ARCHITECTURE_KEY, wb_cstr(family->architecture));
    place_all(converter, probes, &all, to);
    /* Then under the names of each other form, such as fused experts. */
    wb_json *forms = wb_json_new(&converter->reading.arena, WB_JSON_ARRAY);
    for (size_t i = 0; is_gguf && i < family->rule_count; i++)
        if (!family->rules[i].is_variant)
            wb_json_append(&converter->reading.arena, forms,
                           wb_field(family->rules[i].fields, "form"));
    all.forms = forms;
    all.lenient = true;
    if (wb_is_true(forms))
        place_all(converter, probes, &all, to);
}

wb_status wb_model_locate(const wb_model *model, const char *names, wb_model **out, wb_error *err) {
    bool to_gguf = strcmp(names, "gguf") == 0, is_gguf = wb_has_gguf_names(model);
    if (!to_gguf && strcmp(names, "hf") != 0)
        return wb_fail(err, WB_ERR_ARGUMENT, "names must be gguf or hf, not '%.64s'", names);
    wb_converter converter;
    wb_converter_start(&converter, err);
    wb_model *probes = wb_converter_model(&converter, model),
             *to = wb_converter_model(&converter, model);
    for (size_t i = 0; i < wb_model_count(model); i++)
        WB_THEN(&converter.reading, add_addresses(probes, wb_model_tensor(model, i), i, err));
    if (wb_converter_failed(&converter) || (!to_gguf && !is_gguf))
        return wb_converter_end(&converter, probes, out);
    if (to_gguf && is_gguf)
        keep_names(&converter, model, probes, to);
    else
        rename_all(&converter, model, probes, to);
    return wb_converter_end(&converter, to, out);
}

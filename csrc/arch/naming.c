#include "arch/naming.h"

#include "arch/misfits.h"
#include "base/text.h"

wb_model *wb_start_like(wb_converter *converter, const wb_model *from,
                        bool (*is_dropped)(const wb_converter *, wb_table, wb_str name)) {
    static const wb_table tables[] = {WB_METADATA, WB_FILES};
    wb_reading *reading = &converter->reading;
    wb_model *to = wb_converter_model(converter, from);
    wb_str name;
    for (const wb_table *table = tables; to && table < tables + WB_COUNT(tables); table++) {
        for (size_t i = 0; wb_model_entry(from, *table, i, &name); i++)
            if (is_dropped(converter, *table, name))
                WB_THEN(reading, wb_model_draft(to, *table, name, NULL, reading->err));
        WB_THEN(reading, wb_model_sweep(to, *table, reading->err));
    }
    return to;
}

void wb_add_placed(wb_converter *converter, wb_model *to, wb_str name, const wb_placed *placed,
                   const char *refusal) {
    wb_reading *reading = &converter->reading;
    wb_former former = {name, placed->sources, placed->source_count, placed->sibling_count,
                        refusal};
    if (!wb_converter_failed(converter) && wb_model_find(to, name))
        wb_reading_fail(reading, WB_ERR_FORMAT, "%s: two of its tensors would be named '%.*s'",
                        wb_model_label(to), WB_SHOW(name));
    WB_THEN(reading, wb_model_add(to, name, placed->tensor, reading->err));
    WB_THEN(reading, wb_model_add_former(to, former, reading->err));
}

uint64_t wb_embedding_rows(const wb_model *model) {
    const wb_tensor *embedding = model ? wb_model_find(model, wb_cstr(WB_EMBEDDING)) : NULL;
    return embedding && embedding->size && embedding->form.ndim ? embedding->form.shape[0] : 0;
}

/* A folder that was not asked to change its names is still one that mlx-lm loads. */
static void check_mlx(wb_converter *converter, const wb_model *model, const wb_naming *naming) {
    const wb_tensor *mark = wb_model_mlx_mark(model);
    if (mark && (naming->to == WB_GGUF || naming->asked))
        wb_reading_fail(&converter->reading, WB_ERR_UNSUPPORTED,
                        "%s: it is in mlx-lm's own layout (see '%.*s'), whose names, axes and "
                        "norms no other runtime shares: convert the model that it was made from, "
                        "with its adapter if it was fine-tuned",
                        wb_model_label(model), WB_SHOW(mark->name));
    else if (mark)
        wb_report_add(converter->report, WB_NOTE_FALLBACK,
                      "the tensors keep mlx-lm's own layout (see '%.*s'), which transformers "
                      "does not read",
                      WB_SHOW(mark->name));
}

wb_status wb_model_give_names(const wb_model *model, const wb_naming *naming, wb_model **out,
                              wb_error *err) {
    wb_converter converter;
    wb_converter_start(&converter, err);
    const wb_model *result = model;
    check_mlx(&converter, model, naming);
    if (!wb_converter_failed(&converter))
        result = naming->to == WB_GGUF ? wb_to_gguf(&converter, model, naming)
                                       : wb_to_hf(&converter, model, naming);
    if (result == model && converter.report && wb_report_note(converter.report, 0))
        result = wb_converter_copy(&converter, model);
    if (result != model)
        WB_THEN(&converter.reading,
                wb_model_add_remarks((wb_model *)result, converter.report, err));
    return wb_converter_end(&converter, result, out);
}

wb_status wb_note_other_names(const wb_model *model, wb_side wanted, wb_report *report,
                              wb_error *err) {
    wb_reading reading = {.err = &(wb_error){0}}; /* a damaged config is no reason to stop a copy */
    wb_family family;
    bool gguf = wb_has_gguf_names(model);
    if (wanted == WB_GGUF && !gguf && wb_model_count(model) &&
        wb_family_of_config(wb_fields_of_file(&reading, model, "config.json"), model, &family))
        wb_report_hint(
            report, WB_NOTE_LOSS, WB_HINT("names", "gguf"),
            "the tensors keep Hugging Face's names, and llama.cpp will not run the result: pass");
    if (wanted == WB_HF && gguf && wb_embedding_rows(model) &&
        wb_model_hyperparameter(model, "context_length") &&
        wb_family_of_metadata(&reading, model, &family))
        wb_report_hint(
            report, WB_NOTE_LOSS, WB_HINT("names", "hf"),
            "the tensors keep their GGUF names, and transformers will not load them: pass");
    return wb_reading_end(&reading, WB_OK) == WB_ERR_MEMORY ? wb_fail_memory(err) : WB_OK;
}

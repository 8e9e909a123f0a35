#include "model/renaming.h"

#include "model/model.h"
#include "model/report.h"

/* The tensors that come from one stack share their sources, so those are copied once. */
static const wb_tensor *const *copy_sources(wb_model *model, const wb_former *former) {
    size_t size = former->source_count * sizeof(const wb_tensor *);
    const wb_former *last = model->formers.size
                                ? (const wb_former *)(model->formers.data + model->formers.size) - 1
                                : NULL;
    if (last && size && last->source_count == former->source_count &&
        last->sources[0] == former->sources[0])
        return last->sources;
    return (const void *)wb_arena_copy(&model->arena,
                                       (wb_str){(const char *)former->sources, size});
}

wb_status wb_model_add_former(wb_model *model, wb_former former, wb_error *err) {
    size_t position = model->formers.size / sizeof former, earlier;
    former.name.data = wb_arena_copy(&model->arena, former.name);
    former.sources = copy_sources(model, &former);
    if (former.refusal)
        former.refusal = wb_arena_copy(&model->arena, wb_cstr(former.refusal));
    if (model->arena.failed)
        return wb_fail_memory(err);
    wb_buffer_put(&model->formers, &former, sizeof former);
    WB_TRY(wb_buffer_check(&model->formers, err));
    model->renamed = model;
    return wb_index_add(&model->former_names, former.name, position, &earlier, err);
}

const wb_former *wb_model_former(const wb_model *model, wb_str name) {
    size_t position =
        model->renamed ? wb_index_find(&model->renamed->former_names, name) : WB_ABSENT;
    return position == WB_ABSENT ? NULL
                                 : (const wb_former *)model->renamed->formers.data + position;
}

wb_status wb_model_add_remarks(wb_model *model, const wb_report *report, wb_error *err) {
    size_t count = report->notes.size / sizeof(wb_note);
    wb_note *all = wb_arena_alloc(&model->arena, model->remark_count + count + 1, sizeof *all);
    if (!all)
        return wb_fail_memory(err);
    for (size_t i = 0; i < model->remark_count; i++)
        all[i] = model->remarks[i];
    model->remarks = all;
    for (size_t i = 0; i < count; i++) {
        wb_note note = *wb_report_note(report, i);
        note.text = wb_arena_copy(&model->arena, wb_cstr(note.text));
        if (!note.text)
            return wb_fail_memory(err);
        all[model->remark_count++] = note;
    }
    return WB_OK;
}

void wb_report_remarks(wb_report *report, const wb_model *model) {
    for (size_t i = 0; i < model->remark_count; i++)
        wb_report_add_note(report, model->remarks[i]);
}

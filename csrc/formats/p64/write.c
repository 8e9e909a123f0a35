/* The blobs go first, since the checksum table at the end of the metadata needs their CRCs. */
#include <stdlib.h>

#include "formats/p64/plan.h"
#include "hash/hash.h"

static void put_schedule(wb_buffer *out, const wb_p64_plan *plan) {
    if (plan->paged) {
        wb_buffer_grow(out, (size_t)plan->layers * WB_P64_RECORD);
        return;
    }
    wb_p64_schedule_row *rows = wb_p64_schedule(plan->entries, plan->header.count, plan->layers);
    out->failed |= !rows;
    for (uint32_t layer = 0; rows && layer < plan->layers; layer++)
        wb_p64_put_schedule_row(out, &rows[layer]);
    free(rows);
}

static void put_manifold(wb_buffer *out, const wb_p64_plan *plan) {
    const wb_p64_file *original = plan->settings.original;
    if (!plan->keeps_places) {
        wb_p64_put_manifold(out, plan->layers);
        return;
    }
    for (size_t i = 0; i <= plan->layers; i++) {
        wb_buffer_put(out, wb_p64_record(original->bytes, original->header.manifold, i).data,
                      WB_P64_AXES * sizeof(float));
        wb_buffer_pad(out, WB_P64_RECORD, 0);
    }
}

static void put_metadata(wb_buffer *out, const wb_p64_plan *plan) {
    wb_p64_put_header(out, &plan->header);
    if (plan->extension.size)
        wb_p64_put_locator(out, plan->tokenizer.size, plan->extension.size);
    wb_buffer_pad(out, WB_P64_RECORD, 0);
    wb_buffer_put(out, plan->hparams.words, WB_P64_RECORD_FIELDS * sizeof(uint32_t));
    wb_buffer_pad(out, WB_P64_RECORD, 0);
    if (plan->header.flags & WB_P64_LAYER_SCHEDULE)
        put_schedule(out, plan);
    for (size_t i = 0; i < plan->header.count; i++)
        wb_p64_put_entry(out, &plan->entries[i]);
    wb_buffer_grow(out, 1);
    for (size_t i = 0; i < plan->header.count; i++) {
        wb_buffer_put_str(out, plan->entries[i].stored_name);
        wb_buffer_grow(out, 1);
    }
    wb_buffer_pad(out, WB_P64_RECORD, 0);
    put_manifold(out, plan);
    wb_buffer_put_str(out, wb_buffer_str(&plan->tokenizer));
    wb_buffer_put_str(out, wb_buffer_str(&plan->extension));
    wb_buffer_pad(out, WB_P64_RECORD, 0);
}

static wb_status write_head(const wb_p64_plan *plan, const wb_placement *placements, wb_sink *sink,
                            wb_error *err) {
    wb_buffer head = {0};
    put_metadata(&head, plan);
    wb_buffer_put_uint(&head, wb_crc32c(0, head.data, head.size), 4);
    for (size_t i = 0; i < plan->header.count; i++)
        wb_buffer_put_uint(&head, placements[i].crc, 4);
    wb_status status = wb_sink_put_buffer(sink, 0, &head, err);
    wb_buffer_free(&head);
    return status;
}

static wb_status write_planned(wb_p64_plan *plan, wb_sink *sink, wb_error *err) {
    size_t count = plan->header.count;
    wb_placement *placements = wb_arena_alloc(&plan->arena, count + 1, sizeof *placements);
    if (!placements)
        return wb_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        placements[i].tensor = wb_model_find(plan->model, plan->entries[i].name);
        placements[i].offsets[WB_STREAM_DATA] = plan->entries[i].offset;
    }
    if (sink->report)
        WB_TRY(wb_p64_note_losses(plan, sink->report, err));
    WB_TRY(wb_sink_put_tensors(sink, placements, count, err));
    WB_TRY(write_head(plan, placements, sink, err));
    return wb_sink_extend(sink, plan->size, err);
}

wb_status wb_p64_write(const wb_model *model, const wb_write_options *options, wb_sink *sink,
                       wb_error *err) {
    wb_p64_plan plan;
    wb_status status = wb_p64_make_plan(&plan, model, options, sink, err);
    if (status == WB_OK)
        status = write_planned(&plan, sink, err);
    wb_p64_free_plan(&plan);
    return status;
}

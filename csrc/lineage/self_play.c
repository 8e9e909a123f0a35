#include "lineage/self_play.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "formats/pytorch/pytorch.h"
#include "hash/hash.h"

/* Far above one module's adapter. hknt's trainer may append a whole model, which is not read. */
enum { LARGEST_PAYLOAD = 256 << 20 };

static wb_status may_be_self_play(const wb_file *file, const wb_frame *frame, bool *out,
                                  wb_error *err) {
    char head[sizeof WB_ZIP_MAGIC - 1];
    *out = false;
    if (frame->kind != WB_LORA_ADAPTER || frame->size < sizeof head ||
        frame->size > LARGEST_PAYLOAD)
        return WB_OK;
    WB_TRY(wb_file_read(file, wb_frame_payload(frame), head, sizeof head, err));
    *out = wb_str_is((wb_str){head, sizeof head}, WB_ZIP_MAGIC);
    return WB_OK;
}

/* The document keeps a copy, since a record may be cut off the file at any time. */
static wb_status copy_payload(const wb_file *file, const wb_frame *frame, wb_model *document,
                              wb_error *err) {
    void *bytes = wb_alloc(frame->size);
    if (bytes)
        document->file = wb_source_of_memory((wb_memory){bytes, frame->size, free, bytes});
    if (!document->file)
        return wb_fail_memory(err);
    WB_TRY(wb_file_read(file, wb_frame_payload(frame), bytes, frame->size, err));
    return wb_frame_match_crc(file, frame, wb_crc32(0, bytes, frame->size), err);
}

/* False unless the document holds these four things and no other. */
static bool read_operation(const wb_model *document, wb_op *out) {
    const wb_value *scaling = wb_model_lookup(document, WB_METADATA, wb_cstr("scaling"));
    const wb_torch_notes *notes = document->native;
    int64_t rank;
    out->kind = WB_OP_LOW_RANK;
    out->a = wb_model_find(document, wb_cstr("A"));
    out->b = wb_model_find(document, wb_cstr("B"));
    return out->a && out->b && wb_model_int(document, "rank", &rank) && scaling &&
           wb_value_to_float(scaling, &out->scale) && isfinite(out->scale) &&
           wb_model_count(document) == 2 && wb_model_entry_count(document, WB_METADATA) == 2 &&
           !notes->foreign_count;
}

static wb_status apply(wb_history *history, const wb_frame *frame, wb_op op, wb_replay *out,
                       wb_error *err) {
    wb_arena *arena = &out->payload.document->arena;
    op.target = wb_cstr(wb_arena_printf(arena, "%.*s.weight", (int)frame->target.size,
                                        frame->target.size ? frame->target.data : ""));
    out->steps = wb_arena_alloc(arena, 1, sizeof *out->steps);
    if (!op.target.size || !out->steps)
        return wb_fail_memory(err);
    out->steps->op = op;
    WB_TRY(wb_history_replay(history, NULL, out, err));
    if (!wb_state_apply(&out->state, frame->generation, out->steps, err))
        return WB_OK;
    if (err->status == WB_ERR_ARGUMENT || err->status == WB_ERR_NOT_FOUND)
        err->status = WB_ERR_FORMAT; /* the file is at fault, not the caller */
    return wb_frame_blame(history->file, frame, err);
}

wb_status wb_replay_self_play(wb_history *history, const wb_frame *frame, wb_replay *out,
                              wb_error *err) {
    bool possible;
    WB_TRY(may_be_self_play(history->file, frame, &possible, err));
    if (!possible)
        return WB_OK;
    WB_TRY(wb_model_new(NULL, &out->payload.document, err));
    wb_model *document = out->payload.document;
    WB_TRY(copy_payload(history->file, frame, document, err));
    wb_op op = {0};
    wb_status status = wb_torch_read(document, document->file, err);
    if (!status && read_operation(document, &op))
        return apply(history, frame, op, out, err);
    wb_payload_close(&out->payload);
    return status == WB_ERR_MEMORY ? status : WB_OK;
}

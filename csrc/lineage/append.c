/* Appending: what goes in a new record's header and manifest, and which generation it goes on. */
#include "arch/misfits.h"
#include "base/text.h"
#include "lineage/apply.h"
#include "lineage/edit.h"
#include "lineage/log.h"
#include "lineage/shared.h"
#include "lineage/unpacking.h"
#include "os/clock.h"
#include "weightbox_private.h"

typedef struct request {
    /* One of these three. */
    const wb_op *ops;
    const wb_model *model;
    const wb_str *payload;
    size_t op_count;
    wb_append_options options;

    wb_model *tokenizer; /* what options.tokenizer holds, which may be nothing */
    wb_model *part;      /* `model` under the parent's names, if it is only a part */
    wb_history *history;
    wb_frame frame;
    wb_manifest manifest;
    wb_replay parent;
    wb_step_builder builder;
    wb_buffer loans; /* of wb_loan */
    wb_log *log;
} request;

/* ---- The header ----------------------------------------------------------------------------- */

static wb_status choose_kind(const char *name, uint8_t *out, wb_error *err) {
    for (*out = WB_LORA_ADAPTER; *out <= WB_LAST_RECORD_KIND; ++*out)
        if (wb_str_is_caseless(wb_cstr(name), wb_record_kinds[*out]))
            return WB_OK;
    return wb_fail(err, WB_ERR_ARGUMENT,
                   "'%.200s' is no kind of record: HK has lora_adapter, delta_patch, new_layer, "
                   "code_eval, kv_cache_sink and topology_head",
                   name);
}

/* The header has room for four. A zero is stored as -0, since +0 stands for none. */
static wb_status put_header_metric(request *self, wb_metric metric, wb_error *err) {
    for (size_t i = 0; i < WB_FRAME_METRICS; i++) {
        if (wb_str_is(metric.name, wb_frame_metric_names[i])) {
            float value = (float)metric.value;
            self->frame.metrics[i] = value == 0 ? -0.0F : value;
            return WB_OK;
        }
    }
    if (!self->payload)
        return WB_OK;
    return wb_fail(err, WB_ERR_ARGUMENT,
                   "an opaque record has no place for the metric '%.*s': HK's header holds only "
                   "'loss', 'accuracy', 'pass_rate' and 'custom'",
                   WB_SHOW(metric.name));
}

static wb_status take_metrics(request *self, wb_index *seen, wb_error *err) {
    for (size_t i = 0, earlier; i < self->options.metric_count; i++) {
        wb_metric metric = self->options.metrics[i];
        WB_TRY(wb_index_add(seen, metric.name, i, &earlier, err));
        if (earlier != WB_ABSENT || !wb_utf8_valid(metric.name))
            return wb_fail(err, WB_ERR_ARGUMENT, "the metric '%.*s' is repeated or is not UTF-8",
                           WB_SHOW(metric.name));
        WB_TRY(put_header_metric(self, metric, err));
    }
    return WB_OK;
}

static bool is_label(wb_str text) {
    return text.size <= UINT16_MAX && wb_utf8_valid(text);
}

static wb_status check_texts(const wb_append_options *options, wb_error *err) {
    if (wb_str_is(options->name, "base") || wb_str_is(options->name, "head"))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "'%.*s' already names a generation: choose another name",
                       WB_SHOW(options->name));
    if (!is_label(options->name) || !is_label(options->target) || !is_label(options->run_name))
        return wb_fail(
            err, WB_ERR_ARGUMENT,
            "a record's name, target and run must be UTF-8, of at most 65535 bytes each");
    wb_arena arena = {0};
    const wb_json *root;
    wb_status status =
        options->details.size ? wb_json_parse(options->details, &arena, &root, err) : WB_OK;
    wb_arena_free(&arena);
    if (status == WB_ERR_FORMAT) {
        wb_error_prefix(err, "the record's details");
        status = err->status = WB_ERR_ARGUMENT;
    }
    return status;
}

static wb_status check_contents(const request *self, wb_error *err) {
    if (self->payload && (self->options.on.kind != WB_REF_DEFAULT || self->options.details.size ||
                          self->options.tokenizer || self->options.run_name.size))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "an opaque record has no parent, details, tokenizer or run");
    if (self->payload && wb_payload_recognise(*self->payload))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "these bytes are a generation's payload, which is tied to its place in its "
                       "file: append that generation's operations instead");
    if (self->payload)
        return WB_OK;
    if (!wb_frame_changes_weights(&self->frame))
        return wb_fail(err, WB_ERR_ARGUMENT, "a %s record holds opaque bytes, not operations",
                       wb_record_kinds[self->frame.kind]);
    if (self->model ? wb_model_count(self->model) : self->op_count)
        return WB_OK;
    return wb_fail(err, WB_ERR_ARGUMENT, "the %s is empty, so there is nothing to append",
                   self->frame.kind == WB_LORA_ADAPTER ? "adapter" : "set of weights");
}

/* All that can be settled without the file. */
static wb_status describe(request *self, wb_error *err) {
    const wb_append_options *options = &self->options;
    const char *usual = wb_record_kinds[self->model ? WB_DELTA_PATCH : WB_LORA_ADAPTER];
    self->frame =
        (wb_frame){.flags = WB_FRAME_ACTIVE, .name = options->name, .target = options->target};
    WB_TRY(choose_kind(options->kind ? options->kind : usual, &self->frame.kind, err));
    WB_TRY(check_texts(options, err));
    WB_TRY(check_contents(self, err));
    self->manifest.metrics = options->metrics;
    self->manifest.metric_count = options->metric_count;
    self->manifest.details = options->details;
    self->manifest.run_name = options->run_name;
    wb_index seen = {0};
    wb_status status = take_metrics(self, &seen, err);
    wb_index_free(&seen);
    return status;
}

/* Numbers the record and links it to the last, which must be intact: a fresh hash would vouch
 * for the damage. */
static wb_status place(request *self, wb_error *err) {
    const wb_history *history = self->history;
    const wb_appendix *appendix = &history->appendix;
    wb_sums sums = {0};
    uint64_t highest = 0;
    for (size_t i = 0; i < appendix->count; i++)
        highest = wb_max(highest, appendix->frames[i].generation);
    if (highest == UINT32_MAX)
        return wb_fail(err, WB_ERR_LINEAGE, "a record has the highest number there is: drop it");
    if (appendix->count) {
        const wb_frame *last = &appendix->frames[appendix->count - 1];
        WB_TRY(wb_frame_sum(history->file, last, history->run, &sums, err));
        WB_TRY(wb_frame_match_crc(history->file, last, sums.crc32, err));
    }
    self->frame.offset = appendix->end;
    self->frame.generation = (uint32_t)highest + 1;
    self->frame.timestamp = wb_unix_seconds();
    memcpy(self->frame.link, sums.link, sizeof sums.link);
    wb_hex(sums.digest, sizeof sums.digest, self->manifest.previous);
    return WB_OK;
}

/* ---- The parent ----------------------------------------------------------------------------- */

/* Checkpoints of one run are siblings on the base. After anything else, either choice could
 * silently be the wrong one. */
static wb_status check_default_parent(const wb_history *history, wb_error *err) {
    const wb_frame *head = wb_history_head(history);
    wb_payload payload;
    if (!head)
        return WB_OK;
    WB_TRY(wb_payload_open(history->holder, head, &payload, err));
    bool on_base = head->kind == WB_LORA_ADAPTER && payload.document && !payload.manifest.parent;
    wb_payload_close(&payload);
    if (on_base)
        return WB_OK;
    return wb_fail_hint(
        err, WB_ERR_LINEAGE, WB_HINT("on", "base"),
        "head is generation %u, which is not known to be a LoRA on the base: say what "
        "this adapter was trained on (the base, head or a generation), as in",
        head->generation);
}

/* Without stored checksums a fingerprint costs a pass over the base, so an adapter takes the last
 * record's word for it. Checkouts and verify do not. */
static wb_status borrow_fingerprint(wb_history *history, wb_error *err) {
    const wb_tensor *first = wb_model_tensor(history->base, 0);
    if (!first || first->has_crc || !history->appendix.count)
        return WB_OK;
    wb_payload last;
    WB_TRY(wb_payload_open(history->holder, &history->appendix.frames[history->appendix.count - 1],
                           &last, err));
    if (last.document)
        memcpy(history->fingerprint, last.manifest.base, WB_DIGEST_HEX);
    wb_payload_close(&last);
    return WB_OK;
}

static wb_status replay_parent(request *self, wb_error *err) {
    wb_history *history = self->history;
    bool is_adapter = self->frame.kind == WB_LORA_ADAPTER;
    const wb_frame *parent = NULL;
    if (is_adapter && self->options.on.kind == WB_REF_DEFAULT)
        WB_TRY(check_default_parent(history, err));
    else
        WB_TRY(wb_history_resolve_weights(history, self->options.on, &parent, err));
    if (is_adapter)
        WB_TRY(borrow_fingerprint(history, err));
    WB_TRY(wb_history_fingerprint(history, err));
    WB_TRY(wb_history_replay(history, parent, &self->parent, err));
    self->manifest.parent = parent ? parent->generation : 0;
    memcpy(self->manifest.base, history->fingerprint, WB_DIGEST_HEX);
    memcpy(self->manifest.parent_id,
           parent ? self->parent.payload.manifest.id : history->fingerprint, WB_DIGEST_HEX);
    return WB_OK;
}

/* ---- The payload ---------------------------------------------------------------------------- */

static wb_status share_values(request *self, wb_error *err) {
    const wb_buffer *steps = &self->builder.steps;
    WB_TRY(wb_shared_plan(self->history, (wb_step *)steps->data, steps->size / sizeof(wb_step),
                          &self->loans, err));
    self->manifest.loans = (const wb_loan *)self->loans.data;
    self->manifest.loan_count = self->loans.size / sizeof(wb_loan);
    return WB_OK;
}

static wb_status add_part(request *self, wb_error *err) {
    wb_model *parent;
    WB_TRY(wb_state_model(&self->parent.state, &parent, err));
    wb_status status = wb_model_arrange_part(self->model, parent, &self->part, err);
    wb_model_release(parent);
    const wb_tensor *tensor;
    for (size_t i = 0; !status && (tensor = wb_model_tensor(self->part, i)); i++)
        status = wb_step_builder_add_op(
            &self->builder, &(wb_op){.kind = WB_OP_DELTA, .target = tensor->name, .a = tensor},
            err);
    return status;
}

static wb_status make_steps(request *self, wb_report *report, wb_error *err) {
    WB_TRY(replay_parent(self, err));
    self->builder = (wb_step_builder){.state = &self->parent.state,
                                      .path = self->history->file->path,
                                      .generation = self->frame.generation,
                                      .is_adapter = self->frame.kind == WB_LORA_ADAPTER,
                                      .uncompressed = self->options.uncompressed,
                                      .run = self->history->run,
                                      .report = report};
    uint64_t rows = wb_step_builder_embedding_rows(&self->builder);
    bool is_whole = self->model && !self->options.partial;
    if (self->builder.is_adapter)
        WB_TRY(wb_model_refuse_rotated(self->parent.state.tables, err));
    for (size_t i = 0; i < self->op_count; i++)
        WB_TRY(wb_step_builder_add_op(&self->builder, &self->ops[i], err));
    if (self->model && !is_whole)
        WB_TRY(add_part(self, err));
    if (is_whole) {
        WB_TRY(wb_step_builder_unpack_for_model(&self->builder, self->model, err));
        WB_TRY(wb_step_builder_add_model(&self->builder, self->model, err));
    }
    /* A whole model has brought its own vocabulary, whatever its size. */
    if (is_whole)
        rows = wb_step_builder_embedding_rows(&self->builder);
    WB_TRY(wb_step_builder_settle_tokenizer(&self->builder, self->tokenizer, rows, err));
    return share_values(self, err);
}

static wb_status write_steps(void *context, wb_frame *frame, wb_error *err) {
    request *self = context;
    const wb_buffer *steps = &self->builder.steps;
    WB_TRY(wb_payload_write(self->history->file, frame, &self->manifest,
                            (const wb_step *)steps->data, steps->size / sizeof(wb_step),
                            self->history->run, err));
    return wb_log_add(self->log, frame, &self->manifest, self->manifest.id, true, err);
}

static wb_status write_bytes(void *context, wb_frame *frame, wb_error *err) {
    request *self = context;
    char id[WB_DIGEST_HEX];
    frame->size = self->payload->size;
    frame->crc32 = wb_crc32(0, self->payload->data, frame->size);
    WB_TRY(wb_file_write(self->history->file, wb_frame_payload(frame), self->payload->data,
                         frame->size, err));
    WB_TRY(wb_foreign_id(self->history, frame, id, err));
    return wb_log_add(self->log, frame, NULL, id, wb_frame_changes_weights(frame), err);
}

static wb_status append_locked(wb_history *history, void *context, wb_report *report,
                               wb_error *err) {
    request *self = context;
    self->history = history;
    if (place(self, err) || (!self->payload && make_steps(self, report, err))) {
        wb_error_name_file(err, history->file->path);
        return err->status;
    }
    return wb_edit_append(history, &self->frame, self->payload ? write_bytes : write_steps, self,
                          report, err);
}

static wb_status append(const char *path, request *self, const wb_append_options *options,
                        wb_log **out, wb_report **report, wb_error *err) {
    if (options)
        self->options = *options;
    wb_status status = describe(self, err);
    if (status)
        wb_error_prefix(err, "%s", path);
    if (!status && self->model && !self->options.partial)
        status = wb_model_fetch_files(self->model, err);
    if (!status)
        status =
            wb_open_tokenizer(self->options.tokenizer, &self->options.run, &self->tokenizer, err);
    if (!status)
        status = wb_log_new(&self->log, err);
    if (!status)
        status = wb_edit(path, false, append_locked, self, &self->options.run, report, err);
    wb_replay_free(&self->parent);
    wb_step_builder_free(&self->builder);
    wb_buffer_free(&self->loans);
    wb_model_release(self->tokenizer);
    wb_model_release(self->part);
    return wb_log_finish(self->log, status, out);
}

wb_status wb_lineage_append(const char *path, const wb_op *ops, size_t count,
                            const wb_append_options *options, wb_log **out, wb_report **report,
                            wb_error *err) {
    return append(path, &(request){.ops = ops, .op_count = count}, options, out, report, err);
}

wb_status wb_lineage_append_model(const char *path, const wb_model *model,
                                  const wb_append_options *options, wb_log **out,
                                  wb_report **report, wb_error *err) {
    return append(path, &(request){.model = model}, options, out, report, err);
}

wb_status wb_lineage_append_bytes(const char *path, wb_str payload,
                                  const wb_append_options *options, wb_log **out,
                                  wb_report **report, wb_error *err) {
    return append(path, &(request){.payload = &payload}, options, out, report, err);
}

#include "lineage/manifest.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/text.h"
#include "model/op_kinds.h"
#include "model/value.h"

wb_operand_name wb_name_shared(const char *sha256) {
    wb_operand_name name;
    snprintf(name.text, sizeof name.text, "shared.%.*s", WB_DIGEST_HEX - 1, sha256);
    return name;
}

static wb_operand_name name_operand(const wb_step *step, size_t position, const char *role) {
    wb_operand_name name;
    if (step->sha256[0])
        return wb_name_shared(step->sha256);
    snprintf(name.text, sizeof name.text, "%zu.%s", position, role);
    return name;
}

static bool is_text(wb_type type) {
    return type == WB_TYPE_STRING || type == WB_TYPE_JSON || type == WB_TYPE_BYTES;
}

/* ---- Writing -------------------------------------------------------------------------------- */

void wb_step_put_value(wb_buffer *out, const wb_value *value) {
    if (is_text(value->type))
        wb_buffer_put_str(out, value->data);
    else
        wb_value_put(out, value);
}

static void put_text(wb_buffer *out, const char *key, wb_str text) {
    wb_json_put_key(out, wb_cstr(key));
    wb_json_put_string(out, text);
}

static void put_form(wb_buffer *out, const wb_form *form) {
    wb_buffer_printf(out, ",\"encoding\":\"%s\",\"shape\":[", form->encoding->name);
    for (int axis = 0; axis < form->ndim; axis++)
        wb_buffer_printf(out, "%s%" PRIu64, axis ? "," : "", form->shape[axis]);
    wb_buffer_put(out, "]", 1);
}

static void put_coding(wb_buffer *out, const wb_step *step) {
    wb_buffer_printf(out, ",\"planes\":%u,\"crc32c\":%u", step->planes, step->crc);
    if (step->differences)
        wb_buffer_put_str(out, wb_cstr(",\"differences\":true"));
    if (!step->has_against)
        return;
    wb_buffer_printf(out, ",\"against\":{\"generation\":%u", step->against_generation);
    put_text(out, "tensor", step->against);
    wb_buffer_put(out, "}", 1);
}

static void put_step(wb_buffer *out, const wb_step *step) {
    const wb_op *op = &step->op;
    unsigned fields = wb_op_traits_of(op->kind)->fields;
    wb_json_put_comma(out);
    wb_buffer_printf(out, "{\"op\":\"%s\"", wb_op_traits_of(op->kind)->name);
    put_text(out, "target", op->target);
    if (fields & WB_OP_HAS_SCALE) {
        wb_json_put_key(out, wb_cstr("scale"));
        wb_json_put_double(out, op->scale);
    }
    if (fields & WB_OP_HAS_TRANSPOSED)
        wb_buffer_printf(out, ",\"transposed\":%s", op->transposed ? "true" : "false");
    if (fields & WB_OP_HAS_FORM)
        put_form(out, &step->form);
    if (fields & WB_OP_HAS_CODING)
        put_coding(out, step);
    if (fields & WB_OP_HAS_SOURCE)
        put_text(out, "source", op->source);
    if (fields & WB_OP_HAS_VALUE && op->value)
        wb_buffer_printf(out, ",\"type\":\"%s\"%s", wb_type_name(op->value->type),
                         op->value->untyped ? ",\"untyped\":true" : "");
    if (step->sha256[0])
        put_text(out, "sha256", wb_cstr(step->sha256));
    wb_buffer_put(out, "}", 1);
}

/* Always a twin, so that its checksum may be filled in. */
static wb_status add_operand(wb_model *operands, const wb_step *step, size_t position,
                             const char *role, const wb_tensor *tensor, wb_error *err) {
    if (!role || !tensor)
        return WB_OK;
    wb_tensor *twin;
    WB_TRY(wb_tensor_rename(tensor, wb_cstr(name_operand(step, position, role).text), &twin, err));
    return wb_model_adopt(operands, twin, err);
}

wb_status wb_steps_put(wb_buffer *out, const wb_step *steps, size_t count, wb_model *operands,
                       wb_model *shared, wb_error *err) {
    wb_buffer_put(out, "[", 1);
    for (size_t i = 0; i < count; i++) {
        const wb_op *op = &steps[i].op;
        wb_model *into = steps[i].sha256[0] ? shared : operands;
        put_step(out, &steps[i]);
        WB_TRY(add_operand(into, &steps[i], i, wb_op_traits_of(op->kind)->a, op->a, err));
        WB_TRY(add_operand(into, &steps[i], i, wb_op_traits_of(op->kind)->b, op->b, err));
    }
    wb_buffer_put(out, "]", 1);
    return wb_buffer_check(out, err);
}

/* A diverged run's loss is worth keeping, and JSON has no number for it. */
static void put_metric(wb_buffer *out, wb_metric metric) {
    wb_json_put_key(out, metric.name);
    if (isfinite(metric.value))
        wb_json_put_double(out, metric.value);
    else
        wb_json_put_string(out, wb_cstr(isnan(metric.value) ? "nan"
                                        : metric.value > 0  ? "inf"
                                                            : "-inf"));
}

static void put_loans(wb_buffer *out, const wb_manifest *manifest) {
    wb_buffer_put_str(out, wb_cstr(",\"borrowed\":["));
    for (size_t i = 0; i < manifest->loan_count; i++) {
        wb_json_put_comma(out);
        wb_buffer_printf(out, "{\"sha256\":\"%s\",\"generation\":%u}", manifest->loans[i].sha256,
                         manifest->loans[i].generation);
    }
    wb_buffer_put(out, "]", 1);
}

void wb_manifest_put(wb_buffer *out, const wb_manifest *manifest) {
    wb_buffer_printf(out,
                     "{\"version\":%u,\"previous\":\"%s\",\"id\":\"%s\",\"base\":\"%s\","
                     "\"parent\":{\"generation\":%u,\"id\":\"%s\"},\"header_crc32c\":%u,"
                     "\"metrics\":{",
                     manifest->version, manifest->previous, manifest->id, manifest->base,
                     manifest->parent, manifest->parent_id, manifest->header_crc);
    for (size_t i = 0; i < manifest->metric_count; i++)
        put_metric(out, manifest->metrics[i]);
    wb_buffer_put_str(out, wb_cstr("},\"operations\":"));
    wb_buffer_put_str(out, manifest->operations_text);
    if (manifest->loan_count)
        put_loans(out, manifest);
    if (manifest->run_name.size)
        put_text(out, "run", manifest->run_name);
    if (manifest->details.size)
        put_text(out, "details", manifest->details);
    wb_buffer_put(out, "}", 1);
}

/* ---- Reading -------------------------------------------------------------------------------- */

/* Like a cursor: a field that is missing or of the wrong type gives zero and is remembered. */
typedef struct reader {
    const char *bad;
} reader;

static void require(reader *in, bool condition, const char *key) {
    if (!condition && !in->bad)
        in->bad = key;
}

static wb_status finish(const reader *in, wb_error *err) {
    if (!in->bad)
        return WB_OK;
    return wb_fail(err, WB_ERR_FORMAT, "the manifest's '%s' is missing or invalid", in->bad);
}

static wb_str get_text(reader *in, const wb_json *object, const char *key) {
    const wb_json *value = wb_json_get(object, key);
    require(in, wb_json_is(value, WB_JSON_STRING), key);
    return wb_json_is(value, WB_JSON_STRING) ? value->text : wb_cstr("");
}

static uint32_t get_u32(reader *in, const wb_json *object, const char *key) {
    uint64_t number = 0;
    require(in, wb_json_to_u64(wb_json_get(object, key), &number) && number <= UINT32_MAX, key);
    return (uint32_t)number;
}

static bool get_bool(reader *in, const wb_json *object, const char *key) {
    const wb_json *value = wb_json_get(object, key);
    require(in, wb_json_is(value, WB_JSON_TRUE) || wb_json_is(value, WB_JSON_FALSE), key);
    return wb_json_is(value, WB_JSON_TRUE);
}

static void get_digest(reader *in, const wb_json *object, const char *key,
                       char out[WB_DIGEST_HEX]) {
    wb_str text = get_text(in, object, key);
    memset(out, 0, WB_DIGEST_HEX);
    if (text.size == WB_DIGEST_HEX - 1)
        memcpy(out, text.data, text.size);
    require(in, strspn(out, "0123456789abcdef") == WB_DIGEST_HEX - 1, key);
}

static double get_metric(reader *in, const wb_json *value) {
    double number = NAN;
    if (value->type != WB_JSON_STRING)
        require(in, wb_json_to_double(value, &number), "metrics");
    else if (wb_str_is(value->text, "inf") || wb_str_is(value->text, "-inf"))
        number = value->text.data[0] == '-' ? -INFINITY : INFINITY;
    else
        require(in, wb_str_is(value->text, "nan"), "metrics");
    return number;
}

static wb_status get_loans(reader *in, wb_arena *arena, const wb_json *list, wb_manifest *out,
                           wb_error *err) {
    require(in, wb_json_is(list, WB_JSON_ARRAY), "borrowed");
    wb_loan *loan = wb_arena_alloc(arena, list->count + 1, sizeof *loan);
    if (!loan)
        return wb_fail_memory(err);
    out->loans = loan;
    out->loan_count = list->count;
    WB_JSON_EACH(entry, list) {
        get_digest(in, entry, "sha256", loan->sha256);
        loan->generation = get_u32(in, entry, "generation");
        loan++;
    }
    return WB_OK;
}

wb_status wb_manifest_parse(wb_model *document, wb_str text, wb_manifest *out, wb_error *err) {
    reader in = {0};
    const wb_json *root;
    WB_TRY(wb_json_parse(text, &document->arena, &root, err));
    const wb_json *parent = wb_json_get(root, "parent"), *metrics = wb_json_get(root, "metrics");
    *out = (wb_manifest){.operations = wb_json_get(root, "operations")};
    out->version = get_u32(&in, root, "version");
    if (wb_json_get(root, "borrowed"))
        WB_TRY(get_loans(&in, &document->arena, wb_json_get(root, "borrowed"), out, err));
    get_digest(&in, root, "previous", out->previous);
    get_digest(&in, root, "id", out->id);
    get_digest(&in, root, "base", out->base);
    get_digest(&in, parent, "id", out->parent_id);
    out->parent = get_u32(&in, parent, "generation");
    out->header_crc = get_u32(&in, root, "header_crc32c");
    if (wb_json_get(root, "run"))
        out->run_name = get_text(&in, root, "run");
    if (wb_json_get(root, "details"))
        out->details = get_text(&in, root, "details");
    require(&in, wb_json_is(out->operations, WB_JSON_ARRAY), "operations");
    require(&in, wb_json_is(metrics, WB_JSON_OBJECT), "metrics");
    WB_TRY(finish(&in, err));
    wb_metric *list = wb_arena_alloc(&document->arena, metrics->count + 1, sizeof *list);
    if (!list)
        return wb_fail_memory(err);
    WB_JSON_EACH(metric, metrics) {
        list[out->metric_count++] = (wb_metric){metric->key, get_metric(&in, metric)};
    }
    out->metrics = list;
    out->operations_text = out->operations->text;
    return finish(&in, err);
}

static const wb_tensor *get_operand(reader *in, const wb_model *document, const wb_step *step,
                                    size_t position, const char *role) {
    if (!role)
        return NULL;
    wb_operand_name name = name_operand(step, position, role);
    const wb_tensor *found = wb_model_find(document, wb_cstr(name.text));
    require(in, found != NULL, role);
    return found;
}

static void get_form(reader *in, const wb_json *entry, wb_form *out) {
    wb_str name = get_text(in, entry, "encoding");
    for (const wb_encoding *next = wb_encodings; next < wb_encodings + WB_ENCODING_COUNT; next++)
        if (!out->encoding && wb_str_is(name, next->name))
            out->encoding = next;
    const wb_json *shape = wb_json_get(entry, "shape");
    bool valid = wb_json_is(shape, WB_JSON_ARRAY) && shape->count <= WB_MAX_RANK;
    for (const wb_json *size = valid ? shape->first : NULL; size; size = size->next)
        valid &= wb_json_to_u64(size, &out->shape[out->ndim++]);
    require(in, out->encoding != NULL, "encoding");
    require(in, valid, "shape");
}

static void get_coding(reader *in, const wb_json *entry, wb_step *out) {
    const wb_json *against = wb_json_get(entry, "against");
    out->planes = get_u32(in, entry, "planes");
    out->crc = get_u32(in, entry, "crc32c");
    out->differences = wb_json_get(entry, "differences") && get_bool(in, entry, "differences");
    out->has_against = against != NULL;
    if (against) {
        out->against_generation = get_u32(in, against, "generation");
        out->against = get_text(in, against, "tensor");
    }
}

static wb_status get_value(reader *in, wb_model *document, const wb_json *entry, wb_op *op,
                           wb_error *err) {
    wb_str type_name = get_text(in, entry, "type");
    wb_type type = 0;
    while (wb_type_name(type) && !wb_str_is(type_name, wb_type_name(type)))
        type++;
    require(in, wb_type_name(type) != NULL, "type");
    WB_TRY(finish(in, err));
    const wb_source *stored = op->a->streams[WB_STREAM_DATA];
    wb_value *value = wb_arena_alloc(&document->arena, 1, sizeof *value + stored->size);
    if (!value)
        return wb_fail_memory(err);
    WB_TRY(wb_source_read(stored, 0, stored->size, value + 1, err));
    wb_cursor bytes = wb_cursor_over((wb_str){(const char *)(value + 1), stored->size});
    if (is_text(type))
        *value = wb_value_from_text(type, wb_cursor_take(&bytes, bytes.size));
    else
        WB_TRY(wb_value_parse(&bytes, type, value, err));
    require(in, !bytes.overrun && wb_cursor_left(&bytes) == 0, "value");
    value->untyped = wb_json_is(wb_json_get(entry, "untyped"), WB_JSON_TRUE);
    op->value = value;
    return finish(in, err);
}

static wb_status parse_step(wb_model *document, const wb_json *entry, size_t position, wb_step *out,
                            wb_error *err) {
    reader in = {0};
    wb_op *op = &out->op;
    wb_str name = get_text(&in, entry, "op");
    while (wb_op_name(op->kind) && !wb_str_is(name, wb_op_name(op->kind)))
        op->kind++;
    if (!wb_op_name(op->kind))
        return wb_fail(err, WB_ERR_UNSUPPORTED, "unknown operation '%.*s': upgrade weightbox",
                       WB_SHOW(name));
    const wb_op_traits *traits = wb_op_traits_of(op->kind);
    op->target = get_text(&in, entry, "target");
    if (traits->fields & WB_OP_HAS_VALUE && !wb_json_get(entry, "type"))
        return finish(&in, err);
    if (traits->fields & WB_OP_HAS_VALUE && wb_json_get(entry, "sha256"))
        get_digest(&in, entry, "sha256", out->sha256);
    op->a = get_operand(&in, document, out, position, traits->a);
    op->b = get_operand(&in, document, out, position, traits->b);
    if (traits->fields & WB_OP_HAS_SCALE)
        require(&in, wb_json_to_double(wb_json_get(entry, "scale"), &op->scale), "scale");
    if (traits->fields & WB_OP_HAS_TRANSPOSED)
        op->transposed = get_bool(&in, entry, "transposed");
    if (traits->fields & WB_OP_HAS_FORM)
        get_form(&in, entry, &out->form);
    if (traits->fields & WB_OP_HAS_CODING)
        get_coding(&in, entry, out);
    if (traits->fields & WB_OP_HAS_SOURCE)
        op->source = get_text(&in, entry, "source");
    return traits->fields & WB_OP_HAS_VALUE ? get_value(&in, document, entry, op, err)
                                            : finish(&in, err);
}

wb_status wb_steps_parse(wb_model *document, const wb_json *operations, wb_step **out,
                         wb_error *err) {
    wb_step *steps = wb_arena_alloc(&document->arena, operations->count + 1, sizeof *steps);
    if (!steps)
        return wb_fail_memory(err);
    size_t position = 0;
    WB_JSON_EACH(entry, operations) {
        WB_TRY(parse_step(document, entry, position, &steps[position], err));
        position++;
    }
    *out = steps;
    return WB_OK;
}

#include "arch/provenance.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/text.h"

enum { MOST_BYTES = 4096, LARGEST_MASK = 8192 };

/* ---- Causal masks --------------------------------------------------------------------------- */

typedef struct mask {
    wb_source source;
    size_t width;
    char one[8];
} mask;

static wb_status read_mask(const wb_source *source, uint64_t offset, size_t size, void *out,
                           wb_error *err) {
    (void)err;
    const mask *self = (const mask *)source;
    memset(out, 0, size);
    for (size_t done = 0; done < size; done += source->unit)
        for (uint64_t column = 0; column <= (offset + done) / source->unit; column++)
            memcpy((char *)out + done + column * self->width, self->one, self->width);
    return WB_OK;
}

/* The bits of 1 in each type that a mask has been saved in, or 0. */
static uint64_t bits_of_one(const wb_encoding *encoding) {
    static const uint64_t floats[WB_ENCODING_COUNT] = {
        [WB_F32] = 0x3F800000,         [WB_F16] = 0x3C00,    [WB_BF16] = 0x3F80,
        [WB_F64] = 0x3FF0000000000000, [WB_FP8_E4M3] = 0x38, [WB_FP8_E5M2] = 0x3C};
    return encoding->kind == WB_KIND_INTEGER ? 1 : floats[encoding->id];
}

static bool is_mask_form(const wb_form *form) {
    const uint64_t *shape = form->shape;
    return form->ndim == 4 && shape[0] == 1 && shape[1] == 1 && shape[2] == shape[3] && shape[3] &&
           shape[3] <= LARGEST_MASK && bits_of_one(form->encoding);
}

static const wb_tensor *causal_mask(wb_converter *converter, const wb_form *like) {
    static const wb_source_ops ops = {.read = read_mask};
    if (wb_converter_failed(converter))
        return NULL;
    wb_form form = wb_form_as(like, like->encoding);
    size_t width = form.encoding->block_bytes, side = form.shape[3];
    mask *self = wb_source_new(sizeof *self, &ops, side * side * width);
    if (self) {
        self->source.unit = side * width;
        self->width = width;
        wb_store_u64(self->one, bits_of_one(form.encoding));
    }
    wb_tensor *made = NULL;
    converter->reading.status =
        wb_tensor_of_source(wb_cstr(""), &form, (wb_source *)self, &made, converter->reading.err);
    return wb_converter_hold(converter, made, NULL);
}

/* ---- Keeping -------------------------------------------------------------------------------- */

wb_provenance wb_provenance_new(wb_converter *converter) {
    wb_arena *arena = &converter->reading.arena;
    return (wb_provenance){.widened = wb_json_new(arena, WB_JSON_OBJECT),
                           .buffers = wb_json_new(arena, WB_JSON_OBJECT)};
}

static const wb_json *hex_of(wb_converter *converter, const wb_tensor *tensor) {
    wb_reading *reading = &converter->reading;
    size_t size = wb_tensor_stream_size(tensor, WB_STREAM_DATA);
    char bytes[MOST_BYTES], *hex = wb_arena_alloc(&reading->arena, 2 * size + 1, 1);
    WB_THEN(reading,
            wb_tensor_read_bytes(tensor, WB_STREAM_DATA, 0, size, bytes, NULL, reading->err));
    if (wb_converter_failed(converter))
        return NULL;
    wb_hex(bytes, size, hex);
    return wb_json_string(&reading->arena, wb_cstr(hex));
}

bool wb_provenance_add_buffer(wb_converter *converter, wb_provenance *self,
                              const wb_tensor *buffer) {
    wb_arena *arena = &converter->reading.arena;
    const wb_form *form = &buffer->form;
    bool small = wb_tensor_nbytes(buffer) <= MOST_BYTES && form->layout == WB_ROW_MAJOR;
    if (!small &&
        !(is_mask_form(form) && wb_converter_same(converter, buffer, causal_mask(converter, form))))
        return false;
    wb_json *entry = wb_json_new(arena, WB_JSON_OBJECT), *shape = wb_json_new(arena, WB_JSON_ARRAY);
    for (int axis = 0; axis < form->ndim; axis++)
        wb_json_append(arena, shape, wb_json_integer(arena, (int64_t)form->shape[axis]));
    wb_json_set(arena, entry, "encoding", wb_json_string(arena, wb_cstr(form->encoding->name)));
    wb_json_set(arena, entry, "shape", shape);
    if (small)
        wb_json_set(arena, entry, "data", hex_of(converter, buffer));
    wb_json_add(arena, self->buffers, buffer->name, entry);
    return true;
}

static void store_json(wb_converter *converter, wb_model *to, const char *key, const wb_json *value,
                       wb_json_style style) {
    wb_reading *reading = &converter->reading;
    WB_THEN(reading, wb_model_set_json_key(to, key, value, style, reading->err));
}

void wb_provenance_store(wb_converter *converter, const wb_provenance *self, const wb_model *from,
                         wb_model *to) {
    static const char *const files[] = {"config.json", "generation_config.json"};
    wb_reading *reading = &converter->reading;
    wb_json *whole = wb_json_new(&reading->arena, WB_JSON_OBJECT);
    wb_json_set(&reading->arena, whole, "rootless", wb_json_bool(&reading->arena, self->rootless));
    wb_json_set(&reading->arena, whole, "widened", self->widened);
    wb_json_set(&reading->arena, whole, "buffers", self->buffers);
    if (wb_is_true(self->forms))
        wb_json_set(&reading->arena, whole, "forms", self->forms);
    store_json(converter, to, WB_PROVENANCE_KEY, whole, WB_JSON_TIGHT);
    for (size_t i = 0; i < WB_COUNT(files); i++)
        if (wb_model_has_file(from, files[i]))
            store_json(converter, to, wb_reading_printf(reading, WB_HF_PREFIX "%s", files[i]),
                       wb_fields_of_file(reading, from, files[i]).json, WB_JSON_SPACED);
}

/* ---- Giving back ---------------------------------------------------------------------------- */

wb_fields wb_provenance_of(wb_converter *converter, const wb_model *model) {
    return wb_fields_document(wb_fields_of_metadata(&converter->reading, model), WB_PROVENANCE_KEY);
}

/* Undoing a step that changes values leaves rounding errors, so there the test is to do it again.
 */
static bool leads_to_source(wb_converter *converter, const wb_placed *placed,
                            const wb_stepping *how, const wb_tensor *candidate) {
    const wb_tensor_rule *rule = placed->match.rule;
    if (!wb_rule_changes_values(rule) || placed->source_count != 1 || placed->sibling_count != 1)
        return wb_converter_same(converter, candidate, placed->tensor);
    wb_stepping again = {how->scope, WB_GGUF, placed->match.leaf, .interleaved = how->interleaved};
    wb_operands tensors = {{candidate}, 1};
    again.scope.layer = placed->match.layer;
    wb_run_steps(converter, rule, &again, &tensors);
    return wb_converter_same(converter, tensors.items[0], placed->sources[0]);
}

const wb_tensor *wb_provenance_narrow(wb_converter *converter, wb_fields provenance,
                                      const wb_placed *placed, const wb_stepping *how) {
    const wb_tensor *tensor = placed->tensor;
    if (tensor->form.encoding->id != WB_F32 || !placed->source_count)
        return tensor;
    const char *name = wb_reading_text(&converter->reading, placed->sources[0]->name);
    wb_str former = wb_field_text(wb_fields_part(provenance, "widened"), name, "");
    if (!wb_str_is(former, "f16") && !wb_str_is(former, "bf16"))
        return tensor;
    wb_tensor *made = NULL;
    const wb_encoding *encoding = WB_ENCODING(wb_str_is(former, "f16") ? WB_F16 : WB_BF16);
    WB_THEN(&converter->reading,
            wb_tensor_encode(tensor, encoding, NULL, &made, converter->reading.err));
    const wb_tensor *narrow = wb_converter_hold(converter, made, tensor);
    return leads_to_source(converter, placed, how, narrow) ? narrow : tensor;
}

static bool read_form(wb_fields entry, wb_form *form) {
    const wb_json *shape = wb_field_list(entry, "shape", WB_JSON_NUMBER);
    const char *encoding = wb_reading_text(entry.reading, wb_field_text(entry, "encoding", NULL));
    if (shape->count > WB_MAX_RANK || wb_encoding_find(encoding, &form->encoding, &(wb_error){0}))
        return false;
    WB_JSON_EACH(length, shape) {
        if (!wb_json_to_u64(length, &form->shape[form->ndim++]))
            return false;
    }
    return true;
}

static const wb_tensor *from_hex(wb_converter *converter, const wb_form *form, wb_str hex) {
    const char *text = wb_reading_text(&converter->reading, hex);
    if (hex.size % 2 || strspn(text, "0123456789abcdef") != hex.size)
        return NULL;
    uint8_t *bytes = malloc(hex.size / 2 + 1);
    for (size_t i = 0; bytes && i < hex.size / 2; i++)
        bytes[i] = (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
    wb_tensor *made = NULL;
    wb_memory memory = {bytes, hex.size / 2, free, bytes};
    wb_status status = bytes ? wb_tensor_wrap(memory, form->encoding, form->ndim, form->shape,
                                              &made, &(wb_error){0})
                             : WB_ERR_MEMORY;
    converter->reading.arena.failed |= status == WB_ERR_MEMORY;
    return made ? wb_converter_hold(converter, made, NULL) : NULL;
}

static const wb_tensor *restore(wb_converter *converter, wb_fields entry) {
    wb_form form = {0};
    if (!read_form(entry, &form))
        return NULL;
    if (!wb_field(entry, "data") && is_mask_form(&form))
        return causal_mask(converter, &form);
    return from_hex(converter, &form, wb_field_text(entry, "data", NULL));
}

void wb_provenance_restore_buffers(wb_converter *converter, wb_fields provenance, wb_model *to) {
    wb_reading *reading = &converter->reading;
    WB_JSON_EACH(member, wb_field_members(provenance, "buffers")) {
        const char *where =
            wb_reading_printf(reading, "%s: '%.*s'", provenance.where, WB_SHOW(member->key));
        const wb_tensor *buffer = restore(converter, wb_fields_of_json(reading, member, where));
        if (!buffer || !wb_is_buffer(&converter->family, member->key))
            wb_reading_fail(reading, WB_ERR_FORMAT, "%s is damaged: remove the key", where);
        WB_THEN(reading, wb_model_add(to, member->key, buffer, reading->err));
    }
}

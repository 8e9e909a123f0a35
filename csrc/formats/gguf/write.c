/* Lays a GGUF out as ggml does, so that a file of its own comes back byte for byte. */
#include <stdlib.h>

#include "base/text.h"
#include "formats/gguf/gguf.h"
#include "model/keys.h"
#include "model/value.h"

enum { PAIR_COUNT_OFFSET = 16 };

typedef struct writer {
    const wb_model *model;
    wb_sink *sink;
    wb_buffer head, items;
    uint64_t pair_count;
    uint32_t alignment;
    bool is_foreign[WB_ENCODING_COUNT]; /* the file will show another layout for the type */
} writer;

static void put_pair(writer *w, wb_str key, wb_value value) {
    wb_buffer_put_prefixed(&w->head, key, sizeof(uint64_t));
    wb_buffer_put_uint(&w->head, value.type, sizeof(uint32_t));
    wb_value_put(&w->head, &value);
    w->pair_count++;
}

static bool is_read_by_llama_cpp(const wb_model *model, wb_str key) {
    wb_str architecture = wb_model_text(model, "general.architecture");
    size_t dot = wb_str_find(key, ".");
    wb_str family = {key.data, dot == SIZE_MAX ? 0 : dot};
    return family.size && (wb_str_equal(family, architecture) || wb_str_is(family, "general") ||
                           wb_str_is(family, "tokenizer") || wb_str_is(family, "adapter"));
}

static bool try_cast(writer *w, wb_value *value, wb_type type) {
    wb_value cast;
    bool fits = value->type == WB_TYPE_ARRAY ? wb_value_cast_array(value, type, &w->items, &cast)
                                             : wb_value_cast(value, type, &cast);
    if (fits)
        *value = cast;
    return fits;
}

/* llama.cpp insists on 32-bit numbers, where scripts and HK's own tools have only 64-bit ones. */
static wb_value narrowed(writer *w, wb_str key, wb_value value) {
    bool known = is_read_by_llama_cpp(w->model, key), array = value.type == WB_TYPE_ARRAY;
    wb_type type = array ? value.item_type : value.type;
    if (!value.untyped)
        return value;
    if (type == WB_TYPE_I64 && (array || !try_cast(w, &value, WB_TYPE_U32)))
        try_cast(w, &value, WB_TYPE_I32);
    else if (type == WB_TYPE_F64 && known)
        try_cast(w, &value, WB_TYPE_F32);
    return value;
}

static bool is_as_opened(const wb_model *model, wb_str key, const wb_value *value) {
    const wb_model *origin = wb_model_origin(model);
    const wb_value *old = origin ? wb_model_lookup(origin, WB_METADATA, key) : NULL;
    return old && wb_str_is(wb_cstr(origin->format), "gguf") && old->type == value->type &&
           old->bits == value->bits && wb_str_equal(old->data, value->data);
}

/* Text and plain numbers take their key's type. A number that was given a type keeps it. */
static bool take_key_type(writer *w, wb_str key, wb_value *value) {
    wb_type type;
    if (!(value->untyped || value->type == WB_TYPE_STRING) ||
        !wb_key_is_mistyped(w->model, key, value) || !wb_key_type(w->model, key, &type))
        return false;
    wb_value converted;
    wb_error cause;
    wb_status status = wb_key_convert(value, type, &w->items, &converted, &cause);
    if (status == WB_OK)
        *value = converted;
    else if (status == WB_ERR_MEMORY)
        w->items.failed = true;
    else if (!is_as_opened(w->model, key, value)) /* an old fault must not block other edits */
        wb_report_add(w->sink->report, WB_NOTE_LOSS, "metadata '%.*s': %s", WB_SHOW(key),
                      cause.message);
    return status == WB_OK;
}

static wb_value as_gguf(writer *w, wb_str key, wb_value value) {
    if (take_key_type(w, key, &value))
        return value;
    if (value.type != WB_TYPE_JSON && value.type != WB_TYPE_BYTES)
        return narrowed(w, key, value);
    bool json = value.type == WB_TYPE_JSON;
    wb_report_add(w->sink->report, WB_NOTE_FALLBACK, "metadata '%.*s': GGUF has no %s",
                  WB_SHOW(key),
                  json ? "JSON, so it is stored as a string" : "bytes, so it is an array of u8");
    return json ? wb_value_from_text(WB_TYPE_STRING, value.data)
                : wb_value_from_array(WB_TYPE_U8, value.data.size, value.data);
}

static bool is_split_key(wb_str key) {
    return wb_str_is(key, WB_GGUF_SPLIT_INDEX_KEY) || wb_str_is(key, WB_GGUF_SPLIT_COUNT_KEY) ||
           wb_str_is(key, WB_GGUF_SPLIT_TENSORS_KEY);
}

/* Later shards hold only what it takes to read them. */
static void put_metadata(writer *w) {
    const wb_shard *shard = &w->sink->shard;
    wb_value alignment = wb_value_from_int(WB_TYPE_U32, w->alignment);
    bool alignment_due = w->alignment != WB_GGUF_DEFAULT_ALIGNMENT;
    const wb_value *value;
    wb_str key;
    for (size_t i = 0; !shard->index && (value = wb_model_entry(w->model, WB_METADATA, i, &key));
         i++) {
        if (wb_str_is(key, WB_GGUF_ALIGNMENT_KEY)) {
            put_pair(w, key, alignment);
            alignment_due = false;
        } else if (shard->count == 1 || !is_split_key(key)) {
            put_pair(w, key, as_gguf(w, key, *value));
        }
    }
    if (alignment_due)
        put_pair(w, wb_cstr(WB_GGUF_ALIGNMENT_KEY), alignment);
    if (shard->count > 1) {
        put_pair(w, wb_cstr(WB_GGUF_SPLIT_INDEX_KEY), wb_value_from_int(WB_TYPE_U16, shard->index));
        put_pair(w, wb_cstr(WB_GGUF_SPLIT_COUNT_KEY), wb_value_from_int(WB_TYPE_U16, shard->count));
        put_pair(w, wb_cstr(WB_GGUF_SPLIT_TENSORS_KEY),
                 wb_value_from_int(WB_TYPE_I32, (int64_t)shard->set_tensors));
    }
    if (shard->mark.size) {
        put_pair(w, wb_cstr(WB_SHARD_MARK_KEY), wb_value_from_text(WB_TYPE_STRING, shard->mark));
        w->sink->mark_offset = w->head.size - shard->mark.size;
    }
}

static void put_description(wb_buffer *head, const wb_tensor *tensor, uint64_t offset) {
    const wb_form *form = &tensor->form;
    wb_buffer_put_prefixed(head, tensor->name, sizeof(uint64_t));
    wb_buffer_put_uint(head, (uint64_t)form->ndim, sizeof(uint32_t));
    for (int axis = form->ndim; axis--;)
        wb_buffer_put_uint(head, form->shape[axis], sizeof(uint64_t));
    bool unknown = form->encoding->id == WB_UNKNOWN;
    wb_buffer_put_uint(head, unknown ? form->foreign_code : (uint32_t)form->encoding->ggml,
                       sizeof(uint32_t));
    wb_buffer_put_uint(head, offset, sizeof(uint64_t));
}

/* The type of ggml's that an unknown tensor's code means, or NULL. */
static const wb_encoding *taken_for(const wb_tensor *tensor) {
    const wb_form *form = &tensor->form;
    return form->encoding->id == WB_UNKNOWN ? wb_encoding_from_ggml(form->foreign_code) : NULL;
}

/* What a reader will find. The last tensor is not relied on, since it may only look cut short. */
static void find_foreign_types(writer *w) {
    for (size_t i = 0; i + 1 < wb_model_count(w->model); i++) {
        const wb_tensor *tensor = wb_model_tensor(w->model, i);
        const wb_encoding *encoding = taken_for(tensor);
        if (!encoding)
            continue;
        wb_form form = wb_form_as(&tensor->form, encoding);
        uint64_t room = wb_round_up(wb_tensor_nbytes(tensor), w->alignment);
        if (wb_gguf_shows_other_layout(&form, room, w->alignment))
            w->is_foreign[encoding->id] = true;
    }
}

/* A code that another container left unknown must not come to mean one of ggml's types. */
static wb_status check_foreign_code(const writer *w, const wb_tensor *tensor, wb_error *err) {
    const wb_encoding *encoding = taken_for(tensor);
    if (!encoding || w->is_foreign[encoding->id])
        return WB_OK;
    const wb_model *origin = wb_model_origin(w->model);
    if (!origin || !origin->format || strcmp(origin->format, "gguf") == 0)
        return WB_OK;
    return wb_fail(err, WB_ERR_UNSUPPORTED,
                   "tensor '%.*s' has a type that is not known, whose code means %s in a GGUF: "
                   "skip the tensor, or keep its format",
                   WB_SHOW(tensor->name), encoding->name);
}

static wb_status write_file(writer *w, wb_placement *placements, wb_error *err) {
    size_t count = wb_model_count(w->model);
    wb_buffer_put_str(&w->head, wb_cstr("GGUF"));
    wb_buffer_put_uint(&w->head, w->model->gguf_version == 2 ? 2 : 3, sizeof(uint32_t));
    wb_buffer_put_uint(&w->head, count, sizeof(uint64_t));
    wb_buffer_grow(&w->head, sizeof w->pair_count);
    put_metadata(w);
    find_foreign_types(w);
    uint64_t data_size = 0;
    for (size_t i = 0; i < count; i++) {
        const wb_tensor *tensor = wb_model_tensor(w->model, i);
        WB_TRY(wb_gguf_check_tensor(tensor, err));
        WB_TRY(check_foreign_code(w, tensor, err));
        placements[i] = (wb_placement){.tensor = tensor, .offsets = {data_size}};
        put_description(&w->head, tensor, data_size);
        data_size = wb_round_up(data_size + wb_tensor_nbytes(tensor), w->alignment);
    }
    WB_TRY(wb_buffer_check(&w->head, err));
    WB_TRY(wb_buffer_check(&w->items, err));
    wb_store_u64(w->head.data + PAIR_COUNT_OFFSET, w->pair_count);
    uint64_t data_offset = wb_round_up(w->head.size, w->alignment);
    for (size_t i = 0; i < count; i++)
        placements[i].offsets[WB_STREAM_DATA] += data_offset;
    WB_TRY(wb_sink_put_buffer(w->sink, 0, &w->head, err));
    WB_TRY(wb_sink_put_tensors(w->sink, placements, count, err));
    return wb_sink_extend(w->sink, data_offset + data_size, err);
}

static wb_status check_metadata(const writer *w, wb_error *err) {
    int64_t shards;
    if (w->sink->shard.count == 1 && wb_model_int(w->model, WB_GGUF_SPLIT_COUNT_KEY, &shards) &&
        shards > 1)
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "split.count would mark the file as one shard of several: remove the key");
    if (wb_model_lookup(w->model, WB_METADATA, wb_cstr("")))
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "llama.cpp rejects a GGUF with an empty metadata key");
    if (wb_model_has_unpermuted_rows(w->model))
        return wb_fail_hint(
            err, WB_ERR_UNSUPPORTED, WB_HINT("names", "gguf"),
            "hk.rope_style is neox, and llama.cpp would take the rows of q and k in the "
            "wrong order: convert with");
    return WB_OK;
}

wb_status wb_gguf_write(const wb_model *model, const wb_write_options *options, wb_sink *sink,
                        wb_error *err) {
    writer w = {.model = model, .sink = sink, .alignment = options->alignment};
    bool valid = w.alignment
                     ? wb_is_power_of_two(w.alignment) && w.alignment <= WB_GGUF_MAX_ALIGNMENT
                     : wb_gguf_alignment(model, &w.alignment);
    if (!valid)
        return wb_fail(err, WB_ERR_ARGUMENT, "a GGUF's alignment must be a power of two");
    WB_TRY(check_metadata(&w, err));
    wb_placement *placements = calloc(wb_model_count(model) + 1, sizeof *placements);
    wb_status status = placements ? write_file(&w, placements, err) : wb_fail_memory(err);
    free(placements);
    wb_buffer_free(&w.head);
    wb_buffer_free(&w.items);
    return status;
}

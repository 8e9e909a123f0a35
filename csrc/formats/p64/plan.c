#include "formats/p64/plan.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

typedef unsigned long long ull;

/* ---- Hyperparameters ---- */

static wb_p64_profile choose_profile(const wb_p64_plan *plan) {
    const wb_model *origin = wb_model_origin(plan->model);
    if (plan->settings.original)
        return plan->settings.original->profile == WB_P64_GGUF ? WB_P64_GGUF : WB_P64_RAW;
    if (plan->model->gguf_version || (origin && origin->gguf_version))
        return WB_P64_GGUF;
    wb_p64_hparams stated = wb_p64_stated_hparams(plan->model);
    for (wb_p64_field field = 0; field < WB_P64_FIELD_COUNT; field++)
        if (stated.words[field] && field != WB_P64_ARCHITECTURE)
            return WB_P64_GGUF;
    return WB_P64_RAW;
}

/* A field keeps the original's very value unless what it follows from has changed since. */
static void keep_original_hparams(wb_p64_plan *plan) {
    const wb_p64_settings *settings = &plan->settings;
    wb_p64_hparams then = wb_p64_complete_hparams(settings->origin, plan->profile,
                                                  settings->revision, plan->find_role);
    wb_p64_hparams stated_then = wb_p64_stated_hparams(settings->origin);
    wb_p64_hparams stated = wb_p64_stated_hparams(plan->model);
    for (wb_p64_field field = 0; field < WB_P64_FIELD_COUNT; field++)
        if (plan->hparams.words[field] == then.words[field] &&
            stated.words[field] == stated_then.words[field])
            plan->hparams.words[field] = settings->original->hparams.words[field];
}

static wb_status plan_hparams(wb_p64_plan *plan, wb_error *err) {
    const wb_p64_file *original = plan->settings.original;
    plan->hparams = wb_p64_complete_hparams(plan->model, plan->profile, plan->settings.revision,
                                            plan->find_role);
    if (original)
        keep_original_hparams(plan);
    if (plan->settings.revision == 1) {
        for (wb_p64_field field = WB_P64_SPECIFIED_FIELDS; field < WB_P64_FIELD_COUNT; field++)
            plan->hparams.words[field] = 0;
        plan->hparams.ple = wb_cstr("");
    }
    plan->layers = plan->hparams.words[WB_P64_N_LAYER];
    plan->keeps_places = original && original->layers == plan->layers;
    if (plan->layers > WB_P64_MAX_LAYERS)
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "the metadata's block_count is %u, and P64 holds %d layers: correct that "
                       "key, or write HK or GGUF",
                       (unsigned)plan->layers, WB_P64_MAX_LAYERS);
    return WB_OK;
}

static wb_status plan_extension(wb_p64_plan *plan, wb_error *err) {
    const wb_p64_file *original = plan->settings.original;
    if (plan->settings.revision == 1)
        return WB_OK;
    if (original && wb_str_equal(original->hparams.ple, plan->hparams.ple) &&
        memcmp(original->hparams.words, plan->hparams.words, sizeof plan->hparams.words) == 0) {
        wb_buffer_put_str(&plan->extension, original->extension);
    } else if (wb_p64_needs_extension(&plan->hparams)) {
        /* The record has the source's values, without the defaults. */
        wb_p64_hparams stated = wb_p64_stated_hparams(plan->model);
        stated.words[WB_P64_N_LAYER] = plan->layers;
        stated.words[WB_P64_N_EMBD] = plan->hparams.words[WB_P64_N_EMBD];
        stated.words[WB_P64_ARCHITECTURE] = plan->hparams.words[WB_P64_ARCHITECTURE];
        stated.words[WB_P64_ARCH_FLAGS] = plan->hparams.words[WB_P64_ARCH_FLAGS];
        wb_p64_put_extension(&plan->extension, &stated);
    }
    return wb_buffer_check(&plan->extension, err);
}

/* ---- Entries ---- */

static wb_status fail_too_large(uint64_t size, wb_error *err) {
    return wb_fail(err, WB_ERR_UNSUPPORTED,
                   "this takes %llu bytes, but a P64 file must be smaller than 4 GiB and cannot be "
                   "split: choose a smaller encoding (such as q8_0 or q4_k) or page_size, or write "
                   "HK or GGUF",
                   (ull)size);
}

static wb_status describe_form(wb_p64_entry *entry, const wb_tensor *tensor, wb_p64_profile profile,
                               wb_error *err) {
    const wb_form *form = &tensor->form;
    if (form->ndim > WB_P64_MAX_RANK)
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "its rank is %d, and P64 holds up to %d: reshape it, or write HK or "
                       "safetensors",
                       form->ndim, WB_P64_MAX_RANK);
    if (wb_tensor_nbytes(tensor) > UINT32_MAX)
        return fail_too_large(wb_tensor_nbytes(tensor), err);
    entry->size = (uint32_t)wb_tensor_nbytes(tensor);
    entry->dtype = (uint16_t)(form->encoding->id == WB_UNKNOWN ? (int)form->foreign_code
                                                               : form->encoding->p64);
    entry->rank = (uint32_t)wb_max((uint64_t)form->ndim, 1);
    for (int axis = 0; axis < form->ndim; axis++)
        entry->dimensions[profile == WB_P64_GGUF ? form->ndim - 1 - axis : axis] =
            (uint32_t)form->shape[axis];
    wb_form read_back;
    if (!wb_p64_form_of(entry, profile, &read_back) || read_back.encoding != form->encoding ||
        read_back.layout != form->layout || !wb_form_same_shape(&read_back, form))
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "P64 cannot describe %s of shape %s so that it reads back the same: choose "
                       "another encoding, or write HK",
                       form->encoding->name, wb_form_shape_text(form).text);
    return WB_OK;
}

static wb_p64_place place_of(const wb_p64_plan *plan, wb_str name) {
    const wb_p64_entry *original = wb_p64_original_entry(&plan->settings, name);
    if (original && plan->keeps_places)
        return (wb_p64_place){original->role, wb_p64_role_is_global(original->role)
                                                  ? plan->layers
                                                  : original->manifold};
    wb_p64_place place = plan->profile == WB_P64_GGUF
                             ? wb_p64_place_of_gguf_name(name)
                             : wb_p64_place_of_any_name(name, plan->find_role);
    if ((plan->settings.revision == 1 && !wb_p64_role_is_specified(place.role)) ||
        (wb_p64_role_has_layer(place.role) && place.layer >= plan->layers))
        place.role = WB_P64_NO_ROLE;
    if (!wb_p64_role_has_layer(place.role))
        place.layer = plan->layers;
    return place;
}

/* A hash that is not the name's is all that is left of the source's name, and must stay. */
static uint64_t hash_of(const wb_p64_plan *plan, wb_str name) {
    const wb_p64_entry *original = wb_p64_original_entry(&plan->settings, name);
    bool as_upstream = plan->settings.revision == 2;
    if (original && (as_upstream || !wb_p64_is_hash_of(original->hash, name)))
        return original->hash;
    if (plan->profile == WB_P64_GGUF)
        return wb_p64_source_hash(name);
    bool full = as_upstream && plan->settings.ffn == WB_ENCODING(WB_TERNARY);
    return wb_p64_hash(name) & (full ? UINT64_MAX : WB_P64_RAW_HASH_MASK);
}

static wb_status plan_entries(wb_p64_plan *plan, wb_error *err) {
    uint64_t source_end = 0; /* tensors from no file lie one after another */
    for (size_t i = 0; i < plan->header.count; i++) {
        const wb_tensor *tensor = wb_model_tensor(plan->model, i);
        wb_p64_place place = place_of(plan, tensor->name);
        wb_p64_entry *entry = &plan->entries[i];
        *entry = (wb_p64_entry){
            .name_offset = (uint32_t)i, /* until they are sorted: it keeps the sort stable */
            .role = place.role,
            .manifold = place.layer,
            .source_offset = tensor->has_source_offset ? tensor->source_offset : source_end,
            .hash = hash_of(plan, tensor->name),
            .name = tensor->name,
            .stored_name = tensor->name,
        };
        wb_status status = describe_form(entry, tensor, plan->profile, err);
        if (status == WB_OK && tensor->name.size && memchr(tensor->name.data, 0, tensor->name.size))
            status = wb_fail(err, WB_ERR_UNSUPPORTED,
                             "P64 cannot hold a name with a NUL in it: rename the tensor");
        if (status != WB_OK) {
            wb_error_prefix(err, "tensor '%.*s'", WB_SHOW(tensor->name));
            return status;
        }
        source_end = wb_max(source_end, entry->source_offset + entry->size);
    }
    return WB_OK;
}

/* In a layer without an ffn_norm, upstream gives that role to the norm that follows attention. */
static void adopt_norm_aliases(wb_p64_plan *plan) {
    static const char *const words[] = {"ffn_norm", "pre_feedforward_layernorm",
                                        "post_attention_layernorm", "post_attention_norm"};
    for (uint32_t layer = 0; layer < plan->layers; layer++) {
        size_t index = WB_ABSENT;
        for (size_t i = 0; i < WB_COUNT(words) && index == WB_ABSENT; i++) {
            char name[64];
            snprintf(name, sizeof name, "blk.%u.%s.weight", (unsigned)layer, words[i]);
            index = wb_index_find(&plan->model->names, wb_cstr(name));
        }
        if (index != WB_ABSENT) {
            plan->entries[index].role = WB_P64_FFN_NORM;
            plan->entries[index].manifold = layer;
        }
    }
}

/* Upstream stores a role's canonical name, and for any other GGUF tensor only a hash. */
static wb_status use_upstream_names(wb_p64_plan *plan, wb_error *err) {
    if (!plan->keeps_places)
        adopt_norm_aliases(plan);
    for (size_t i = 0; i < plan->header.count; i++) {
        wb_p64_entry *entry = &plan->entries[i];
        const wb_p64_entry *original = wb_p64_original_entry(&plan->settings, entry->name);
        const char *name;
        if (original && plan->keeps_places) {
            entry->stored_name = original->stored_name;
            continue;
        }
        if (entry->role == WB_P64_NO_ROLE)
            name = wb_arena_printf(&plan->arena, "tensor.%016llx", (ull)entry->hash);
        else if (entry->role == WB_P64_FFN_NORM)
            name =
                wb_arena_printf(&plan->arena, "blk.%u.ffn_norm.weight", (unsigned)entry->manifold);
        else
            continue;
        if (!name)
            return wb_fail_memory(err);
        entry->stored_name = wb_cstr(name);
    }
    return WB_OK;
}

static int or_model_order(int order, const wb_p64_entry *a, const wb_p64_entry *b) {
    return order ? order : (a->name_offset > b->name_offset) - (a->name_offset < b->name_offset);
}

static int by_layer(const void *a, const void *b) {
    return or_model_order(wb_p64_compare_layer_major(a, b), a, b);
}

static int by_source_offset(const void *a, const void *b) {
    uint64_t left = ((const wb_p64_entry *)a)->source_offset;
    uint64_t right = ((const wb_p64_entry *)b)->source_offset;
    return or_model_order((left > right) - (left < right), a, b);
}

static void sort_entries(wb_p64_plan *plan) {
    if (plan->profile == WB_P64_GGUF)
        qsort(plan->entries, plan->header.count, sizeof *plan->entries, by_layer);
    else if (plan->settings.revision == 2)
        qsort(plan->entries, plan->header.count, sizeof *plan->entries, by_source_offset);
}

/* ---- Offsets ---- */

static void plan_flags(wb_p64_plan *plan) {
    const wb_p64_settings *settings = &plan->settings;
    unsigned flags = WB_P64_LITTLE_ENDIAN;
    flags |= plan->profile == WB_P64_GGUF
                 ? WB_P64_LAYER_MAJOR | WB_P64_LAYER_PACK | WB_P64_LAYER_SCHEDULE
                 : WB_P64_RAW_TRANSCODE;
    for (size_t i = 0; i < plan->header.count; i++) {
        if (plan->entries[i].dtype == WB_ENCODING(WB_TERNARY)->p64)
            flags |= WB_P64_TERNARY;
        if (plan->entries[i].dtype == WB_ENCODING(WB_Q4_K_SOA)->p64)
            flags |= WB_P64_Q4K_SOA;
    }
    if (settings->revision == 2) {
        if (settings->ffn == WB_ENCODING(WB_TERNARY))
            flags |= WB_P64_TERNARY;
        plan->paged = settings->ffn || (flags & WB_P64_TERNARY);
    }
    plan->header.flags = (uint16_t)flags;
}

/* Returns the offset of a section, and moves past it. The caller refuses an end beyond 32 bits. */
static uint32_t reserve(uint64_t *end, uint64_t alignment, uint64_t size) {
    uint64_t offset = wb_round_up(*end, alignment);
    *end = offset + size;
    return (uint32_t)offset;
}

static wb_status plan_offsets(wb_p64_plan *plan, wb_error *err) {
    wb_p64_header *header = &plan->header;
    uint64_t end = WB_P64_RECORD;
    header->hparams = reserve(&end, 1, WB_P64_RECORD);
    if (header->flags & WB_P64_LAYER_SCHEDULE)
        header->schedule = reserve(&end, 1, (uint64_t)plan->layers * WB_P64_RECORD);
    header->table = reserve(&end, 1, (uint64_t)header->count * WB_P64_RECORD);
    header->strings = reserve(&end, 1, 1);
    for (wb_p64_entry *entry = plan->entries; entry < plan->entries + header->count; entry++)
        entry->name_offset = reserve(&end, 1, entry->stored_name.size + 1) - header->strings;
    header->manifold = reserve(&end, WB_P64_RECORD, ((uint64_t)plan->layers + 1) * WB_P64_RECORD);
    header->tokenizer = reserve(&end, 1, plan->tokenizer.size + plan->extension.size);
    header->checksums = reserve(&end, WB_P64_RECORD, 4 * ((uint64_t)header->count + 1));
    for (size_t i = 0; i < header->count; i++) {
        uint32_t alignment =
            plan->paged ? header->page_size : wb_p64_alignment(header, plan->entries, i);
        plan->entries[i].offset = reserve(&end, alignment, plan->entries[i].size);
    }
    bool padded = plan->profile == WB_P64_GGUF || plan->settings.revision == 1;
    plan->size = wb_round_up(end, padded ? WB_P64_RECORD : 1);
    return plan->size > UINT32_MAX ? fail_too_large(plan->size, err) : WB_OK;
}

wb_status wb_p64_make_plan(wb_p64_plan *plan, const wb_model *model,
                           const wb_write_options *options, const wb_sink *sink, wb_error *err) {
    wb_report *report = sink->report;
    size_t count = wb_model_count(model);
    *plan = (wb_p64_plan){.model = model, .find_role = sink->find_role};
    WB_TRY(wb_p64_read_settings(model, options, &plan->settings, err));
    plan->profile = choose_profile(plan);
    plan->header = (wb_p64_header){
        .version = WB_P64_VERSION, .count = (uint32_t)count, .page_size = plan->settings.page_size};
    plan->entries = wb_arena_alloc(&plan->arena, count + 1, sizeof *plan->entries);
    if (!plan->entries)
        return wb_fail_memory(err);
    WB_TRY(plan_hparams(plan, err));
    WB_TRY(plan_extension(plan, err));
    WB_TRY(wb_p64_put_tokenizer(&plan->tokenizer, model, plan->settings.revision,
                                plan->profile == WB_P64_GGUF, report, err));
    WB_TRY(plan_entries(plan, err));
    if (plan->profile == WB_P64_GGUF && plan->settings.revision == 2)
        WB_TRY(use_upstream_names(plan, err));
    sort_entries(plan);
    plan_flags(plan);
    return plan_offsets(plan, err);
}

void wb_p64_free_plan(wb_p64_plan *plan) {
    wb_buffer_free(&plan->tokenizer);
    wb_buffer_free(&plan->extension);
    wb_arena_free(&plan->arena);
}

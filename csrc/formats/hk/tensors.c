/* From entries of the table of contents to tensors: which encoding the codes and sizes mean, and
 * whose bytes a shared_ref stands for. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "formats/hk/hk.h"
#include "model/packed.h"

typedef enum verdict { UNTRIED, FITS, DOES_NOT_FIT } verdict;

/* What is known of an entry that has bytes of its own. */
typedef struct notes {
    bool shape_repeats; /* a later one has its shape and other bytes */
    uint8_t bitmask;    /* a verdict, kept so that tied entries cannot make opening quadratic */
} notes;

typedef struct resolver {
    wb_model *model;
    wb_hk_file *file;
    wb_index by_range, by_shape; /* the first of each; by_shape knows only the entries so far */
    notes *notes;
    bool indexed, pruned;
    wb_str data; /* of the entry being read, if its encoding depends on it */
} resolver;

static wb_str range_key(const wb_hk_entry *entry) {
    return (wb_str){(const char *)&entry->streams[WB_STREAM_DATA], sizeof(wb_hk_range)};
}

static bool is_reference(const wb_hk_entry *entry) {
    return entry->storage == WB_HK_SHARED_REF || entry->storage == WB_ENCODING(WB_NULL_REF)->hk;
}

/* ---- shared_ref ----------------------------------------------------------------------------- */

/* Most files have neither references nor bitmasks, and need no index. */
static wb_status index_ranges(resolver *r, wb_error *err) {
    size_t count = r->file->header.tensor_count, earlier;
    for (size_t i = 0; i < count; i++) {
        const wb_hk_entry *entry = &r->file->entries[i];
        r->indexed |= entry->storage == WB_HK_SHARED_REF || entry->sparsity == WB_HK_BITMASK;
    }
    if (!r->indexed)
        return WB_OK;
    r->notes = calloc(count, sizeof *r->notes);
    if (!r->notes)
        return wb_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        if (!is_reference(&r->file->entries[i]))
            WB_TRY(wb_index_add(&r->by_range, range_key(&r->file->entries[i]), i, &earlier, err));
    return WB_OK;
}

static wb_status index_shape(resolver *r, size_t position, wb_error *err) {
    const wb_hk_entry *entry = &r->file->entries[position];
    size_t earlier;
    if (!r->indexed || is_reference(entry))
        return WB_OK;
    WB_TRY(wb_index_add(&r->by_shape, entry->shape, position, &earlier, err));
    if (earlier != WB_ABSENT &&
        !wb_str_equal(range_key(entry), range_key(&r->file->entries[earlier])))
        r->notes[earlier].shape_repeats = true;
    return WB_OK;
}

/* A shared_ref names no target and no type. One writer of HK's copies its target's offsets, and
 * the other stores no bytes at all, which leaves only the shape to go by. */
static wb_status follow_reference(resolver *r, wb_hk_entry *entry, wb_error *err) {
    bool by_shape = entry->streams[WB_STREAM_DATA].size == 0;
    size_t target = by_shape ? wb_index_find(&r->by_shape, entry->shape)
                             : wb_index_find(&r->by_range, range_key(entry));
    if (target == WB_ABSENT)
        return wb_fail(err, WB_ERR_FORMAT, "it is a shared_ref, but no %s",
                       by_shape ? "earlier tensor has its shape" : "other tensor has its bytes");
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a shared_ref means there are notes */
    if (by_shape && r->notes[target].shape_repeats && r->file->guessed_ties++ == 0)
        r->file->first_guessed_tie = entry->name;
    wb_hk_entry own = *entry;
    *entry = r->file->entries[target];
    entry->name = own.name;
    entry->shape = own.shape;
    return WB_OK;
}

/* ---- Encodings ------------------------------------------------------------------------------ */

static bool fits_bitmask(resolver *r, const wb_hk_entry *entry, uint64_t elements) {
    uint8_t *known = &r->notes[wb_index_find(&r->by_range, range_key(entry))].bitmask;
    if (*known == UNTRIED)
        *known = wb_packed_fits_bitmask(r->data, elements) ? FITS : DOES_NOT_FIT;
    return *known == FITS;
}

static bool sized_as_f32(const wb_hk_entry *entry, uint64_t elements) {
    uint64_t size = entry->streams[WB_STREAM_DATA].size;
    return size % 4 == 0 && size / 4 == elements;
}

/* With these labels, only the bytes tell whether a tensor is packed. */
static wb_status hold_data(resolver *r, const wb_hk_entry *entry, uint64_t elements,
                           wb_error *err) {
    wb_hk_range range = entry->streams[WB_STREAM_DATA];
    bool is_needed = entry->sparsity == WB_HK_CSR || entry->sparsity == WB_HK_BSR ||
                     (entry->sparsity == WB_HK_BITMASK && sized_as_f32(entry, elements));
    if (!is_needed)
        return WB_OK;
    WB_TRY(wb_source_hold(r->model->file, range.offset, range.size, &r->data, err));
    r->data.size = range.size;
    return WB_OK;
}

/* The sparsity label selects a packed form, but `hk prune` and `hk retile` put it on dense data. */
static wb_encoding_id choose_f32(resolver *r, const wb_hk_entry *entry, const wb_form *form,
                                 uint64_t elements) {
    bool dense = sized_as_f32(entry, elements);
    if (entry->layout != WB_ROW_MAJOR)
        return WB_F32;
    switch (entry->sparsity) {
    case WB_HK_BITMASK:
        return !dense || fits_bitmask(r, entry, elements) ? WB_BITMASK : WB_F32;
    case WB_HK_2_4:
        return dense ? WB_F32 : WB_SPARSE_2_4;
    case WB_HK_CSR:
    case WB_HK_BSR:
        return !dense && form->ndim == 2 ? WB_BSR : WB_F32;
    default:
        return WB_F32;
    }
}

static wb_encoding_id choose_encoding(resolver *r, const wb_hk_entry *entry, const wb_form *form,
                                      uint64_t elements) {
    wb_encoding_id id = form->encoding->id;
    bool has_scales = entry->streams[WB_STREAM_SCALES].size != 0;
    if (id == WB_NULL_REF || id == WB_SPARSE_2_4 || id == WB_SPARSE_F16)
        return id;
    if ((entry->sparsity == WB_HK_CSR || entry->sparsity == WB_HK_BSR) &&
        wb_packed_fits_bsr(r->data, form))
        return WB_BSR;
    if (id == WB_F32)
        return choose_f32(r, entry, form, elements);
    if (has_scales && (id == WB_IQ4_NL || id == WB_MXFP4 || id == WB_NVFP4))
        return id == WB_IQ4_NL ? WB_IQ4_NL_HK : id == WB_MXFP4 ? WB_MXFP4_HK : WB_NVFP4_HK;
    /* `hk prune` decodes what it does not prune, and leaves the old type on it. */
    uint64_t size;
    if (r->pruned && !has_scales && sized_as_f32(entry, elements) && wb_form_bytes(form, &size) &&
        size != 4 * elements)
        return WB_F32;
    return id;
}

static wb_status fail_unknown(const char *what, int code, wb_error *err) {
    return wb_fail(err, WB_ERR_UNSUPPORTED,
                   "%s 0x%02X is unknown: the file is damaged, or from a later version of HK", what,
                   code);
}

static wb_status read_form(resolver *r, const wb_hk_entry *entry, wb_form *form, wb_error *err) {
    *form = (wb_form){.encoding = wb_encoding_from_hk(entry->storage),
                      .ndim = (int)(entry->shape.size / 8),
                      .layout = entry->layout,
                      .sparsity_type = entry->sparsity,
                      .sparsity_ratio_bits = entry->sparsity_ratio};
    if (!form->encoding)
        return fail_unknown("storage type", entry->storage, err);
    if (entry->layout > WB_BACKEND_LAYOUT)
        return fail_unknown("tile layout", entry->layout, err);
    if (entry->sparsity > WB_HK_BSR)
        return fail_unknown("sparsity type", entry->sparsity, err);
    memcpy(form->shape, entry->shape.data, entry->shape.size);
    uint64_t elements;
    if (!wb_form_elements(form, &elements))
        return wb_fail(err, WB_ERR_FORMAT, "the shape %s is too large: the file is damaged",
                       wb_form_shape_text(form).text);
    WB_TRY(hold_data(r, entry, elements, err));
    form->encoding = WB_ENCODING(choose_encoding(r, entry, form, elements));
    /* Types with blocks of their own carry a 32 here whatever those are. */
    if (!form->encoding->block_elements && entry->block_size != 32)
        form->group_size = entry->block_size;
    return WB_OK;
}

/* ---- Tensors -------------------------------------------------------------------------------- */

static wb_status make_tensor(const resolver *r, const wb_hk_entry *entry, const wb_form *form,
                             wb_tensor **out, wb_error *err) {
    /* HK's Python writer cannot pass scales. An empty stream lets such a tensor be listed. */
    wb_encoding_id id = form->encoding->id;
    bool scaled = id == WB_DQ4 || id == WB_DQ8 || id == WB_DQT;
    wb_source *streams[WB_STREAM_COUNT] = {0};
    /* The data stream comes last: its absence is how a failed allocation is passed on. */
    for (int stream = WB_STREAM_COUNT - 1; stream >= 0; stream--) {
        wb_hk_range range = entry->streams[stream];
        if (!range.size && stream != WB_STREAM_DATA && !(scaled && stream == WB_STREAM_SCALES))
            continue;
        streams[stream] =
            wb_source_slice(r->model->file, range.size ? range.offset : 0, range.size);
        if (!streams[stream])
            break;
    }
    return wb_tensor_new(entry->name, form, streams, out, err);
}

static wb_status read_tensor(resolver *r, size_t position, wb_error *err) {
    wb_hk_entry entry = r->file->entries[position];
    wb_form form;
    if ((entry.storage == WB_HK_SHARED_REF && follow_reference(r, &entry, err) != WB_OK) ||
        read_form(r, &entry, &form, err) != WB_OK) {
        wb_error_prefix(err, "tensor '%.*s'", WB_SHOW(entry.name));
        return err->status;
    }
    wb_tensor *tensor;
    WB_TRY(make_tensor(r, &entry, &form, &tensor, err));
    WB_TRY(wb_model_adopt(r->model, tensor, err));
    return index_shape(r, position, err);
}

wb_status wb_hk_read_tensors(wb_model *model, wb_hk_file *file, wb_error *err) {
    resolver r = {.model = model, .file = file};
    r.pruned = wb_model_lookup(model, WB_METADATA, wb_cstr("cli_pruning_ratio")) != NULL;
    WB_TRY(wb_index_reserve(&model->names, file->header.tensor_count, err));
    wb_status status = index_ranges(&r, err);
    for (size_t i = 0; status == WB_OK && i < file->header.tensor_count; i++)
        status = read_tensor(&r, i, err);
    wb_index_free(&r.by_range);
    wb_index_free(&r.by_shape);
    free(r.notes);
    return status;
}

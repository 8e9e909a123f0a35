/* The two digests of a model: what its tensors are, and which files it was opened from. */
#include <stdlib.h>

#include "base/bytes.h"
#include "base/text.h"
#include "hash/hash.h"
#include "model/model.h"
#include "model/remote.h"
#include "model/stream.h"

typedef struct summary {
    const wb_tensor *tensor;
    uint32_t crc;
} summary;

static void add_u64(wb_sha256 *sha, uint64_t number) {
    wb_sha256_add(sha, &number, sizeof number);
}

static void add_text(wb_sha256 *sha, wb_str text) {
    add_u64(sha, text.size);
    wb_sha256_add(sha, text.data, text.size);
}

static void finish_hex(wb_sha256 *sha, char out[WB_DIGEST_HEX]) {
    uint8_t digest[WB_SHA256_SIZE];
    wb_sha256_finish(sha, digest);
    wb_hex(digest, sizeof digest, out);
}

static int by_name(const void *a, const void *b) {
    return wb_str_compare(((const summary *)a)->tensor->name, ((const summary *)b)->tensor->name);
}

/* These bytes are stored in lineage records: docs/guarantees.md specifies them. */
static void digest(summary *tensors, size_t count, char out[WB_DIGEST_HEX]) {
    wb_sha256 sha;
    wb_sha256_start(&sha);
    qsort(tensors, count, sizeof *tensors, by_name);
    for (const summary *next = tensors; next < tensors + count; next++) {
        const wb_form *form = &next->tensor->form;
        add_text(&sha, next->tensor->name);
        add_text(&sha, wb_cstr(form->encoding->name));
        add_u64(&sha, (uint64_t)form->ndim);
        wb_sha256_add(&sha, form->shape, (size_t)form->ndim * sizeof *form->shape);
        wb_sha256_add(&sha, &next->crc, sizeof next->crc);
    }
    finish_hex(&sha, out);
}

wb_status wb_model_fingerprint(const wb_model *model, const wb_run *run, char out[WB_DIGEST_HEX],
                               wb_error *err) {
    size_t count = wb_model_count(model);
    summary *tensors = calloc(count + 1, sizeof *tensors);
    wb_placement *unsummed = calloc(count + 1, sizeof *unsummed);
    wb_status status = tensors && unsummed ? WB_OK : wb_fail_memory(err);
    for (size_t i = 0; i < count && !status; i++) {
        tensors[i].tensor = wb_model_tensor(model, i);
        unsummed[i].tensor = tensors[i].tensor->has_crc ? NULL : tensors[i].tensor;
    }
    if (!status)
        status = wb_stream_tensors(unsummed, count, NULL, run, err);
    for (size_t i = 0; i < count && !status; i++)
        tensors[i].crc = unsummed[i].tensor ? unsummed[i].crc : tensors[i].tensor->crc;
    if (!status)
        digest(tensors, count, out);
    free(tensors);
    free(unsummed);
    return status;
}

static void add_table(wb_sha256 *sha, const wb_model *model, wb_table table) {
    const wb_value *value;
    wb_str key;
    add_u64(sha, wb_model_entry_count(model, table));
    for (size_t i = 0; (value = wb_model_entry(model, table, i, &key)); i++) {
        add_text(sha, key);
        add_u64(sha, value->type);
        add_u64(sha, value->type == WB_TYPE_ARRAY ? value->item_type : value->bits);
        add_text(sha, value->data);
    }
}

/* Appending changes an HK file's size and time, and both formats store their checksums. */
static wb_status identify_values(const wb_model *opened, const wb_run *run, char out[WB_DIGEST_HEX],
                                 wb_error *err) {
    const wb_model *part;
    bool has_sums = strcmp(opened->format, "hk") == 0 || strcmp(opened->format, "p64") == 0;
    if (has_sums && !wb_source_is_remote(opened->file))
        return wb_model_fingerprint(opened, run, out, err);
    wb_sha256 sha;
    wb_sha256_start(&sha);
    for (size_t i = 0; (part = wb_model_part(opened, i)); i++) {
        add_u64(&sha, part->status.inode); /* not the device, which differs between NFS clients */
        add_u64(&sha, part->status.size);
        add_u64(&sha, part->status.modified_ns);
    }
    finish_hex(&sha, out);
    return WB_OK;
}

static void identify_rest(const wb_model *opened, char out[WB_DIGEST_HEX]) {
    const wb_model *part;
    const wb_tensor *tensor;
    wb_sha256 sha;
    wb_sha256_start(&sha);
    add_table(&sha, opened, WB_METADATA);
    if (!wb_source_is_remote(opened->file)) /* a tree never changes, and they may be unread */
        add_table(&sha, opened, WB_FILES);
    for (size_t i = 0; (part = wb_model_part(opened, i)); i++)
        add_u64(&sha, wb_model_count(part));
    for (size_t i = 0; (tensor = wb_model_tensor(opened, i)); i++)
        add_text(&sha, tensor->name);
    finish_hex(&sha, out);
}

/* The first half stands for the stored values alone, which is all that a plain tensor needs. */
wb_status wb_model_identity(const wb_model *model, const wb_run *run, char out[WB_DIGEST_HEX],
                            wb_error *err) {
    enum { HALF = WB_DIGEST_HEX / 2 };
    const wb_model *opened = wb_model_origin(model);
    char rest[WB_DIGEST_HEX];
    if (!opened)
        return wb_fail(err, WB_ERR_ARGUMENT, "the model came from no file");
    WB_TRY(identify_values(opened, run, out, err));
    identify_rest(opened, rest);
    memcpy(out + HALF, rest, HALF);
    return WB_OK;
}

/* P64's part of the proof that a file equals its source: the name hashes and source offsets. */
#include <stdlib.h>

#include "formats/p64/p64.h"

typedef unsigned long long ull;

/* Another P64 file passes on the hash that it holds; any other source has the name itself. */
static uint64_t source_hash(const wb_model *source, size_t index) {
    const wb_p64_file *file = wb_p64_file_of(source);
    return file ? file->entries[index].hash
                : wb_p64_source_hash(wb_model_tensor(source, index)->name);
}

static wb_status pair_by_hash(const wb_model *model, const wb_model *source, uint64_t *hashes,
                              wb_index *unpaired, size_t *originals, wb_error *err) {
    const wb_p64_file *file = model->native;
    for (size_t i = 0, earlier; i < wb_model_count(source); i++) {
        if (wb_model_find(model, wb_model_tensor(source, i)->name))
            continue;
        hashes[i] = source_hash(source, i);
        WB_TRY(wb_index_add(unpaired, wb_p64_hash_key(&hashes[i]), i, &earlier, err));
    }
    for (size_t i = 0; i < file->header.count; i++)
        if (originals[i] == WB_ABSENT)
            originals[i] = wb_index_find(unpaired, wb_p64_hash_key(&file->entries[i].hash));
    return WB_OK;
}

wb_status wb_p64_pair(const wb_model *model, const wb_model *source, size_t *originals,
                      wb_error *err) {
    wb_index unpaired = {0};
    uint64_t *hashes = calloc(wb_model_count(source) + 1, sizeof *hashes);
    wb_status status = hashes ? pair_by_hash(model, source, hashes, &unpaired, originals, err)
                              : wb_fail_memory(err);
    wb_index_free(&unpaired);
    free(hashes);
    return status;
}

static void compare_entry(const wb_p64_file *file, const wb_p64_entry *entry,
                          const wb_model *source, size_t index, wb_report *report) {
    const wb_tensor *original = wb_model_tensor(source, index);
    bool hashes_name = file->profile == WB_P64_GGUF
                           ? entry->hash == wb_p64_hash(original->name)
                           : wb_p64_is_hash_of(entry->hash, original->name);
    if (!hashes_name && entry->hash != source_hash(source, index))
        wb_report_add(report, WB_NOTE_PROBLEM,
                      "tensor '%.*s': its name hash %016llx is not that of the source's name",
                      WB_SHOW(entry->name), (ull)entry->hash);
    if (original->has_source_offset && original->source_offset != entry->source_offset)
        wb_report_add(report, WB_NOTE_PROBLEM,
                      "tensor '%.*s': its source offset is %llu, but the source has it at %llu",
                      WB_SHOW(entry->name), (ull)entry->source_offset,
                      (ull)original->source_offset);
}

wb_status wb_p64_check_parity(const wb_model *model, const wb_model *source, wb_report *report,
                              wb_error *err) {
    const wb_p64_file *file = model->native;
    size_t count = file->header.count;
    size_t *originals = calloc(count + 1, sizeof *originals);
    if (!originals)
        return wb_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        originals[i] = wb_index_find(&source->names, file->entries[i].name);
    wb_status status = wb_p64_pair(model, source, originals, err);
    for (size_t i = 0; i < count && status == WB_OK; i++)
        if (originals[i] != WB_ABSENT)
            compare_entry(file, &file->entries[i], source, originals[i], report);
    free(originals);
    return status;
}

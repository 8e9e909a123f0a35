#include "formats/pytorch/storage.h"

#include "base/bytes.h"
#include "hash/hash.h"
#include "model/turn.h"
#include "os/parallel.h"
#include "os/scan.h"

enum { STEP = 4 << 20 };

typedef struct storage {
    wb_source source;
    uint32_t crc;
    bool always_check;
    atomic_bool trusted; /* it has passed, or is not to be checked */
} storage;

wb_status wb_torch_crc(const wb_source *source, wb_str bytes, const wb_run *run, uint32_t *crc,
                       wb_error *err) {
    wb_scan scan;
    wb_scan_begin(&scan);
    wb_status status = WB_OK;
    *crc = 0;
    for (size_t done = 0; done < bytes.size && !status; done += STEP) {
        size_t size = wb_min(STEP, bytes.size - done);
        wb_source_visit(source, (uint64_t)(bytes.data - source->data) + done, size, 1, 0);
        *crc = wb_crc32(*crc, bytes.data + done, size);
        status = wb_run_tick(run, done + size, bytes.size, err);
    }
    wb_scan_end(&scan);
    return status;
}

static wb_status check_storage(wb_source *source, const wb_pass *pass, wb_error *err) {
    storage *self = (storage *)source;
    if (!(pass->check || self->always_check) || atomic_load(&self->trusted))
        return WB_OK;
    uint32_t crc;
    WB_TRY(wb_torch_crc(source, wb_source_str(source), pass->run, &crc, err));
    if (crc != self->crc)
        return wb_fail_hint(err, WB_ERR_CHECKSUM, WB_HINT("verify", "false"),
                            "its storage does not match its CRC-32: download or copy the file "
                            "again, or to take the bytes as they are, open it with");
    atomic_store(&self->trusted, true);
    /* So that a write uses these pages while they are cached, and does not read the disk twice. */
    pass->turn->loaded += source->size;
    return WB_OK;
}

wb_source *wb_torch_storage_new(const wb_source *archive, const wb_zip_entry *entry, wb_str bytes,
                                wb_verify_mode mode) {
    static const wb_source_ops ops = {.prepare = check_storage};
    storage *self = wb_source_new(sizeof *self, &ops, bytes.size);
    if (!self)
        return NULL;
    self->crc = entry->crc;
    self->always_check = mode == WB_VERIFY_ALWAYS;
    atomic_init(&self->trusted, mode == WB_VERIFY_NEVER || !wb_zip_has_checksum(entry));
    self->source.parent = wb_source_retain(archive);
    self->source.data = bytes.data;
    self->source.mapping = archive->mapping;
    self->source.file = archive->file;
    self->source.file_offset = archive->file_offset + (uint64_t)(bytes.data - archive->data);
    return &self->source;
}

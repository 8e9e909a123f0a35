/* The bytes of a storage, with the CRC-32 that its zip entry gives them. */
#ifndef WB_FORMATS_PYTORCH_STORAGE_H
#define WB_FORMATS_PYTORCH_STORAGE_H

#include "formats/pytorch/zip.h"
#include "model/source.h"

/* `bytes` are the entry's, and lie in `archive`. They are checked before a conversion reads them,
 * or before any read, as `mode` says. NULL when memory runs out. */
wb_source *wb_torch_storage_new(const wb_source *archive, const wb_zip_entry *entry, wb_str bytes,
                                wb_verify_mode mode);

/* The CRC-32 of `bytes`, which lie in the source's memory. */
WB_CHECKED wb_status wb_torch_crc(const wb_source *source, wb_str bytes, const wb_run *run,
                                  uint32_t *crc, wb_error *err);

#endif

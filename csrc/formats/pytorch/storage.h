/* The bytes of a storage, with the CRC-32 that its zip entry gives them. */
#ifndef WB_FORMATS_PYTORCH_STORAGE_H
#define WB_FORMATS_PYTORCH_STORAGE_H

#include "formats/pytorch/zip.h"
#include "model/source.h"

/* `bytes` are the entry's, and lie in `archive`. They are checked before a conversion reads them,
 * or before any read, as `mode` says. NULL when memory runs out. */
wb_source *wb_torch_storage_new(const wb_source *archive, const wb_zip_entry *entry, wb_str bytes,
                                wb_verify_mode mode);

#endif

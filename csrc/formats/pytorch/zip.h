/* The directory of a zip archive that is in memory, ZIP64 included. Nothing is decompressed. */
#ifndef WB_FORMATS_PYTORCH_ZIP_H
#define WB_FORMATS_PYTORCH_ZIP_H

#include "base/arena.h"

#define WB_ZIP_MAGIC "PK\3\4"

typedef struct wb_zip_entry {
    wb_str name;
    uint64_t header_offset, size;
    uint32_t crc;
    bool is_stored; /* neither compressed nor encrypted */
} wb_zip_entry;

typedef struct wb_zip {
    wb_str bytes;
    wb_zip_entry *entries;
    size_t count;
} wb_zip;

/* torch can be told to compute no checksums, and then stores 0. */
static inline bool wb_zip_has_checksum(const wb_zip_entry *entry) {
    return entry->is_stored && (entry->crc || !entry->size);
}

/* Whether the archive has its end record, which is the first thing that a cut file loses. */
bool wb_zip_is_whole(wb_str bytes);
/* The entries live in `arena`, and their names point into `bytes`. */
WB_CHECKED wb_status wb_zip_read(wb_str bytes, wb_arena *arena, wb_zip *out, wb_error *err);
/* The bytes of a stored entry. */
WB_CHECKED wb_status wb_zip_contents(const wb_zip *zip, const wb_zip_entry *entry, wb_str *out,
                                     wb_error *err);
/* Reads the header that precedes an entry's bytes. False if there is no whole one at `offset`. */
bool wb_zip_local_header(wb_str bytes, uint64_t offset, wb_str *name, uint64_t *data_offset);

#endif

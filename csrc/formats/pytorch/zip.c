#include "formats/pytorch/zip.h"

#include "base/cursor.h"
#include "base/text.h"

enum {
    END_SIZE = 22,
    LOCATOR_SIZE = 20,
    SMALLEST_ENTRY = 46,
    LONGEST_COMMENT = 65535,
    ZIP64_FIELD = 1,
    ENCRYPTED = 1
};

static wb_cursor cursor_at(wb_str bytes, uint64_t offset) {
    wb_cursor cursor = wb_cursor_over(bytes);
    wb_cursor_take(&cursor, offset);
    return cursor;
}

static bool take_signature(wb_cursor *cursor, const char *signature) {
    return wb_str_is(wb_cursor_take(cursor, 4), signature);
}

/* The end record is the last thing in the file but for its own comment. */
static bool find_end(wb_str bytes, size_t *out) {
    for (size_t comment = 0; comment <= LONGEST_COMMENT && END_SIZE + comment <= bytes.size;
         comment++) {
        *out = bytes.size - comment - END_SIZE;
        const char *record = bytes.data + *out;
        if (memcmp(record, "PK\5\6", 4) == 0 && wb_load_u16(record + END_SIZE - 2) == comment)
            return true;
    }
    return false;
}

bool wb_zip_is_whole(wb_str bytes) {
    size_t end;
    return find_end(bytes, &end);
}

typedef struct directory {
    uint64_t count, size, offset;
} directory;

/* A locator just before the end record leads to a second one, with 64-bit fields. */
static bool find_directory(wb_str bytes, directory *out) {
    size_t end;
    if (!find_end(bytes, &end))
        return false;
    wb_cursor locator = cursor_at(bytes, end >= LOCATOR_SIZE ? end - LOCATOR_SIZE : SIZE_MAX);
    if (!take_signature(&locator, "PK\6\7")) {
        const char *record = bytes.data + end;
        *out = (directory){wb_load_u16(record + 10), wb_load_u32(record + 12),
                           wb_load_u32(record + 16)};
        return true;
    }
    wb_cursor_take(&locator, 4); /* the disk */
    wb_cursor record = cursor_at(bytes, wb_cursor_u64(&locator));
    bool found = take_signature(&record, "PK\6\6");
    wb_cursor_take(&record, 28); /* its size, versions and disks */
    out->count = wb_cursor_u64(&record);
    out->size = wb_cursor_u64(&record);
    out->offset = wb_cursor_u64(&record);
    return found && !record.overrun;
}

static wb_str find_zip64_field(wb_str extra) {
    wb_cursor fields = wb_cursor_over(extra);
    while (wb_cursor_left(&fields)) {
        uint16_t id = wb_cursor_u16(&fields);
        wb_str field = wb_cursor_prefixed(&fields, 2);
        if (id == ZIP64_FIELD)
            return field;
    }
    return wb_cstr("");
}

/* A 32-bit field that is all ones stands for the next number of the ZIP64 field. */
static uint64_t widen(uint32_t narrow, wb_cursor *wide) {
    return narrow == UINT32_MAX ? wb_cursor_u64(wide) : narrow;
}

static bool read_entry(wb_cursor *cursor, wb_zip_entry *out) {
    bool found = take_signature(cursor, "PK\1\2");
    wb_cursor_take(cursor, 4); /* versions */
    uint16_t flags = wb_cursor_u16(cursor);
    uint16_t method = wb_cursor_u16(cursor);
    wb_cursor_take(cursor, 4); /* time and date */
    out->crc = wb_cursor_u32(cursor);
    uint32_t stored_size = wb_cursor_u32(cursor);
    uint32_t size = wb_cursor_u32(cursor);
    uint16_t name_size = wb_cursor_u16(cursor);
    uint16_t extra_size = wb_cursor_u16(cursor);
    uint16_t comment_size = wb_cursor_u16(cursor);
    wb_cursor_take(cursor, 8); /* disk and attributes */
    uint32_t header_offset = wb_cursor_u32(cursor);
    out->name = wb_cursor_take(cursor, name_size);
    wb_cursor wide = wb_cursor_over(find_zip64_field(wb_cursor_take(cursor, extra_size)));
    wb_cursor_take(cursor, comment_size);

    out->size = widen(size, &wide);
    out->is_stored = widen(stored_size, &wide) == out->size && !method && !(flags & ENCRYPTED);
    out->header_offset = widen(header_offset, &wide);
    return found && !cursor->overrun && !wide.overrun;
}

static wb_status fail_damaged(wb_error *err) {
    return wb_fail(err, WB_ERR_FORMAT,
                   "the zip archive's directory is damaged: download or copy the file again");
}

wb_status wb_zip_read(wb_str bytes, wb_arena *arena, wb_zip *out, wb_error *err) {
    directory found;
    if (!find_directory(bytes, &found) || !wb_fits(found.offset, found.size, bytes.size) ||
        !found.count || found.count > found.size / SMALLEST_ENTRY)
        return fail_damaged(err);
    *out = (wb_zip){bytes, wb_arena_alloc(arena, found.count, sizeof *out->entries), found.count};
    if (!out->entries)
        return wb_fail_memory(err);
    wb_cursor cursor = wb_cursor_over((wb_str){bytes.data + found.offset, found.size});
    uint64_t room = bytes.size; /* entries that overlap could make a small file take for ever */
    for (wb_zip_entry *entry = out->entries; entry < out->entries + out->count; entry++) {
        if (!read_entry(&cursor, entry) || (entry->is_stored && entry->size > room))
            return fail_damaged(err);
        room -= entry->is_stored ? entry->size : 0;
    }
    return WB_OK;
}

bool wb_zip_local_header(wb_str bytes, uint64_t offset, wb_str *name, uint64_t *data_offset) {
    wb_cursor cursor = cursor_at(bytes, offset);
    bool found = take_signature(&cursor, WB_ZIP_MAGIC);
    wb_cursor_take(&cursor, 22); /* what the directory repeats; torch leaves the sizes at 0 */
    uint16_t name_size = wb_cursor_u16(&cursor);
    uint16_t extra_size = wb_cursor_u16(&cursor);
    *name = wb_cursor_take(&cursor, name_size);
    wb_cursor_take(&cursor, extra_size);
    *data_offset = cursor.at;
    return found && !cursor.overrun;
}

wb_status wb_zip_contents(const wb_zip *zip, const wb_zip_entry *entry, wb_str *out,
                          wb_error *err) {
    wb_str name;
    uint64_t offset;
    if (!entry->is_stored)
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "the zip entry '%.*s' is compressed or encrypted, which torch.save never "
                       "does: rewrite the file with torch.save(torch.load(old), new)",
                       WB_SHOW(entry->name));
    if (!wb_zip_local_header(zip->bytes, entry->header_offset, &name, &offset) ||
        !wb_str_equal(name, entry->name) || !wb_fits(offset, entry->size, zip->bytes.size))
        return wb_fail(err, WB_ERR_FORMAT,
                       "the zip entry '%.*s' is not where the directory says: download or copy the "
                       "file again",
                       WB_SHOW(entry->name));
    *out = (wb_str){zip->bytes.data + offset, entry->size};
    return WB_OK;
}

#include "open/open.h"

#include "base/bytes.h"
#include "base/json.h"
#include "base/text.h"
#include "open/formats.h"
#include "open/names.h"
#include "os/path.h"

enum { SMALL_SIDE_FILE = 1 << 20, LARGEST_SIDE_FILE = 1 << 30, DAMAGE_SEARCH = 1 << 14 };

static wb_status identify(wb_model *model, const wb_file *file, const wb_format **format,
                          uint64_t *extent, wb_error *err) {
    char bytes[WB_HEAD_SIZE];
    WB_TRY(wb_file_stat(file, &model->status, err));
    wb_str head = {bytes, wb_min(sizeof bytes, model->status.size)};
    WB_TRY(wb_file_read(file, 0, bytes, head.size, err));
    *format = wb_format_recognise(head);
    if (!*format)
        return wb_fail_unrecognised(head, err);
    /* Again: the header just read may point at an appendix that the first size lacks. */
    WB_TRY(wb_file_stat(file, &model->status, err));
    *extent = (*format)->extent ? (*format)->extent(head, model->status.size) : model->status.size;
    return WB_OK;
}

/* Decoding as text leaves replacement characters among the zeros of a number, where no real text
 * has them, and changing line ends leaves no lone LF. */
static void suspect_text_conversion(wb_str bytes, wb_error *err) {
    size_t size = wb_min(bytes.size, DAMAGE_SEARCH), replaced = 0, pairs = 0, lone = 0;
    for (size_t i = 1; i < size; i++) {
        if (bytes.data[i] == '\n')
            ++*(bytes.data[i - 1] == '\r' ? &pairs : &lone);
        else if (i + 6 <= size && memcmp(bytes.data + i - 1, "\0\xEF\xBF\xBD", 4) == 0)
            replaced += bytes.data[i + 4] == 0 && bytes.data[i + 5] == 0;
    }
    if (replaced || (pairs > 2 && lone == 0))
        wb_error_prefix(err, "it seems to have been damaged by a conversion as text, so copy it "
                             "again in binary mode");
}

static wb_status read_file(wb_model *model, const char *path, const wb_open_options *options,
                           wb_error *err) {
    const wb_format *format = NULL;
    uint64_t extent = 0;
    wb_file *file;
    model->verify = options->verify;
    model->path = wb_arena_copy(&model->arena, wb_cstr(path));
    if (!model->path)
        return wb_fail_memory(err);
    WB_TRY(wb_file_open(path, WB_READ, &file, err));
    wb_status status = identify(model, file, &format, &extent, err);
    if (status) {
        wb_file_close(file);
        return status;
    }
    WB_TRY(wb_source_of_file(file, extent, !options->no_mmap, &model->file, err));
    status = format->read(model, options, err);
    if (status == WB_ERR_FORMAT)
        suspect_text_conversion(wb_source_str(model->file), err);
    model->format = format->name;
    return status;
}

wb_status wb_open_file(const char *path, const wb_open_options *options, wb_model **out,
                       wb_error *err) {
    wb_model *model;
    WB_TRY(wb_model_new(NULL, &model, err));
    wb_status status = read_file(model, path, options, err);
    if (status) {
        wb_error_prefix(err, "%s", path);
        wb_model_release(model);
        return status;
    }
    *out = model;
    return WB_OK;
}

/* Small files are the ones that people edit in place, which would fault a mapping. */
static wb_status load_bytes(wb_model *owner, const char *path, bool map, wb_str *out,
                            wb_error *err) {
    wb_file_status info;
    wb_file *file;
    wb_source *source;
    WB_TRY(wb_file_open(path, WB_READ, &file, err));
    wb_status status = wb_file_stat(file, &info, err);
    if (!status && info.size > LARGEST_SIDE_FILE)
        status = wb_fail(err, WB_ERR_FORMAT, "larger than 1 GiB, the limit for such a file");
    if (status) {
        wb_file_close(file);
        return status;
    }
    WB_TRY(wb_source_of_file(file, info.size, map && info.size > SMALL_SIDE_FILE, &source, err));
    *out = wb_source_str(source);
    status = wb_model_keep_source(owner, source, err);
    wb_source_release(source);
    return status;
}

wb_status wb_load_side_file(wb_model *owner, const char *path, const wb_open_options *options,
                            wb_str *out, wb_error *err) {
    wb_status status = load_bytes(owner, path, !options->no_mmap, out, err);
    if (!status && wb_str_ends_with(wb_cstr(path), ".json"))
        status = wb_json_clean(out, &owner->arena, err);
    if (status)
        wb_error_prefix(err, "%s", path);
    return status;
}

static wb_status open_any(wb_arena *arena, const char *path, const wb_open_options *options,
                          wb_model **out, wb_error *err) {
    WB_TRY(wb_path_absolute(arena, path, &path, err));
    if (wb_path_is_folder(path))
        return wb_open_folder(path, options, out, err);
    if (wb_str_ends_with(wb_cstr(path), ".json"))
        return wb_open_index(path, options, out, err);
    if (wb_path_exists(path))
        return wb_open_with_shards(path, options, out, err);
    /* The name that a sharded write was given stands for the set. */
    const char *index = wb_arena_printf(arena, "%s" WB_INDEX_SUFFIX, path);
    if (index && wb_path_exists(index))
        return wb_open_index(index, options, out, err);
    return index ? wb_open_file(path, options, out, err) : wb_fail_memory(err);
}

wb_status wb_open(const char *path, const wb_open_options *options, wb_model **out, wb_error *err) {
    static const wb_open_options defaults;
    wb_arena arena = {0};
    wb_status status = open_any(&arena, path, options ? options : &defaults, out, err);
    wb_arena_free(&arena);
    return status;
}

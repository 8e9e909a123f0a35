#include "open/open_file.h"

#include "base/bytes.h"
#include "open/formats.h"
#include "open/shard_marks.h"
#include "open/tree.h"

static wb_status identify(wb_model *model, const wb_file *file, const wb_format **format,
                          uint64_t *extent, wb_error *err) {
    char bytes[WB_HEAD_SIZE];
    WB_TRY(wb_file_stat(file, &model->status, err));
    wb_str head = {bytes, wb_min(sizeof bytes, model->status.size)};
    WB_TRY(wb_file_read(file, 0, bytes, head.size, err));
    *format = wb_format_recognise(head);
    if (!*format)
        return wb_fail_unrecognised(head, err);
    if ((*format)->needs_all_bytes && wb_file_is_remote(file))
        return wb_fail_hint(err, WB_ERR_UNSUPPORTED, WB_HINT("download", "true"),
                            "a %s file is not read by ranges: open a local copy, as with",
                            (*format)->name);
    /* Again: the header just read may point at an appendix that the first size lacks. */
    WB_TRY(wb_file_stat(file, &model->status, err));
    *extent = (*format)->extent ? (*format)->extent(head, model->status.size) : model->status.size;
    return WB_OK;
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
    WB_TRY(wb_tree_open(options->tree, path, &file, err));
    wb_status status = identify(model, file, &format, &extent, err);
    if (status) {
        wb_file_close(file);
        return status;
    }
    WB_TRY(wb_tree_source(file, extent, !options->no_mmap, &model->file, err));
    WB_TRY(format->read(model, options, err));
    model->format = format->name;
    return wb_take_shard_mark(model, err);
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

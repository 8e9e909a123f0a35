#include "open/shard_marks.h"

#include <ctype.h>

#include "base/text.h"
#include "formats/sink.h"
#include "os/path.h"

#define HEADER_KEY "shard_mark"

static bool is_mark(const wb_value *value) {
    if (value->type != WB_TYPE_STRING || value->data.size != WB_SHARD_MARK_SIZE)
        return false;
    for (size_t i = 0; i < value->data.size; i++)
        if (!isxdigit((unsigned char)value->data.data[i]))
            return false;
    return true;
}

wb_status wb_take_shard_mark(wb_model *file, wb_error *err) {
    const wb_value *mark = wb_model_lookup(file, WB_METADATA, wb_cstr(WB_SHARD_MARK_KEY));
    if (!mark)
        return WB_OK;
    if (is_mark(mark))
        WB_TRY(wb_model_link(file, WB_HEADER, wb_cstr(HEADER_KEY), *mark, err));
    return wb_model_unlink(file, WB_METADATA, wb_cstr(WB_SHARD_MARK_KEY), err);
}

wb_str wb_shard_mark(const wb_model *file) {
    const wb_value *mark = wb_model_lookup(file, WB_HEADER, wb_cstr(HEADER_KEY));
    return mark ? mark->data : (wb_str){0};
}

/* A mark in the first shard alone proves nothing: a tool that splits a model again copies the old
 * metadata there. No interrupted write leaves that, since the first shard is replaced last. */
static const wb_model *find_marked(const wb_model *set) {
    const wb_model *part;
    for (size_t i = 1; (part = wb_model_part(set, i)); i++)
        if (wb_shard_mark(part).size)
            return part;
    return NULL;
}

wb_status wb_check_shard_marks(const wb_model *set, bool lenient, wb_error *err) {
    const wb_model *marked = find_marked(set), *part;
    for (size_t i = 0; marked && (part = wb_model_part(set, i)); i++) {
        wb_str mark = wb_shard_mark(part);
        if (mark.size && !wb_str_equal(mark, wb_shard_mark(marked)))
            return wb_fail(err, WB_ERR_FORMAT,
                           "the shards %s and %s come from two different writes: one of them was "
                           "interrupted, or copies were mixed: write or copy the whole set again",
                           wb_path_name(part->path), wb_path_name(marked->path));
        if (!mark.size && !lenient)
            return wb_fail_hint(err, WB_ERR_FORMAT, WB_HINT("verify", "false"),
                                "the shards %s and %s come from two different writes: write or "
                                "copy the whole set again, or if you replaced the former on "
                                "purpose, convert the set after opening it with",
                                wb_path_name(part->path), wb_path_name(marked->path));
    }
    return WB_OK;
}

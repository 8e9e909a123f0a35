/* Which files wb_open would read, for a folder that has yet to be downloaded. */
#include <errno.h>
#include <stdlib.h>

#include "base/text.h"
#include "open/formats.h"
#include "open/names.h"
#include "open/open_shards.h"
#include "open/side_files.h"
#include "open/weight_files.h"
#include "weightbox_private.h"

enum { MOST_SUGGESTED = 20 };

typedef struct search {
    const wb_remote *remote;
    bool *needed;
    wb_str folder;      /* with its slash, unless it is the top */
    wb_listing top;     /* the files directly in that folder */
    wb_index positions; /* in the remote's list, by the path inside that folder */
    wb_arena arena;
} search;

static int by_name(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The path inside the folder, or NULL for a file outside it. */
static const char *inner_path(const search *self, size_t position) {
    const char *path = self->remote->paths[position];
    return strncmp(path, self->folder.data, self->folder.size) == 0 ? path + self->folder.size
                                                                    : NULL;
}

static wb_status list_folder(search *self, wb_error *err) {
    self->top.names = wb_arena_alloc(&self->arena, self->remote->count + 1, sizeof(char *));
    if (!self->top.names)
        return wb_fail_memory(err);
    for (size_t i = 0, earlier; i < self->remote->count; i++) {
        const char *path = inner_path(self, i);
        if (path)
            WB_TRY(wb_index_add(&self->positions, wb_cstr(path), i, &earlier, err));
        if (path && !strchr(path, '/'))
            self->top.names[self->top.count++] = path;
    }
    qsort(self->top.names, self->top.count, sizeof(char *), by_name);
    return WB_OK;
}

/* A shard that is not there is left for wb_open to name. */
static void need(const search *self, wb_str path) {
    size_t position = wb_index_find(&self->positions, path);
    if (position != WB_ABSENT)
        self->needed[position] = true;
}

static wb_status read_remote(search *self, const char *name, wb_str *out, wb_error *err) {
    size_t position = wb_index_find(&self->positions, wb_cstr(name));
    const char *local = self->remote->fetch(self->remote->user, position);
    if (!local)
        return wb_fail(err, WB_ERR_CANCELLED, "%s could not be fetched", name);
    return wb_read_side_file(&self->arena, local, out, err);
}

static wb_status need_indexed(search *self, const char *name, wb_error *err) {
    wb_str text;
    wb_shard_index index;
    WB_TRY(read_remote(self, name, &text, err));
    if (wb_shard_index_parse(text, &self->arena, &index, err)) {
        wb_error_prefix(err, "%s", name);
        return err->status;
    }
    for (size_t i = 0; i < index.count; i++)
        need(self, index.names[i]);
    return WB_OK;
}

static wb_status need_weights(search *self, const char *name, wb_error *err) {
    wb_shard_name shard = wb_shard_name_parse(name);
    need(self, wb_cstr(name));
    if (wb_str_ends_with(wb_cstr(name), ".json"))
        return need_indexed(self, name, err);
    for (size_t i = 0; i < self->top.count; i++) {
        wb_shard_name other = wb_shard_name_parse(self->top.names[i]);
        if (wb_same_set(&shard, &other))
            need(self, wb_cstr(self->top.names[i]));
    }
    return WB_OK;
}

/* Before the download, only the extension can tell. */
static bool describes_itself(const char *weights) {
    wb_str name = wb_cstr(weights);
    if (wb_str_ends_with(name, WB_INDEX_SUFFIX))
        name.size -= strlen(WB_INDEX_SUFFIX);
    size_t start = name.size;
    while (start && name.data[start - 1] != '.')
        start--;
    char extension[16] = "";
    if (start)
        wb_text_printable(wb_str_after(name, start), extension, sizeof extension);
    const wb_format *format = wb_format_named(extension);
    return format && !format->is_bare;
}

static wb_status fail_no_weights(const wb_remote *remote, wb_error *err) {
    wb_buffer others = {0};
    for (size_t i = 0, count = 0; i < remote->count && count < MOST_SUGGESTED; i++)
        if (wb_is_weight_file(wb_path_name(remote->paths[i])))
            wb_buffer_printf(&others, "%s%s", count++ ? ", " : ": the repository has ",
                             remote->paths[i]);
    wb_error_set(err, WB_ERR_IO, "no weights are there%.*s", (int)others.size,
                 wb_buffer_str(&others).data);
    err->os_errno = ENOENT;
    wb_buffer_free(&others);
    return WB_ERR_IO;
}

static wb_status need_folder(search *self, wb_error *err) {
    wb_str config = {0};
    const char *weights;
    if (wb_weights_need_config(&self->top))
        WB_TRY(read_remote(self, "config.json", &config, err));
    WB_TRY(wb_choose_weights(&self->top, config, &weights, err));
    if (!weights)
        return fail_no_weights(self->remote, err);
    WB_TRY(need_weights(self, weights, err));
    if (describes_itself(weights))
        return WB_OK;
    for (size_t i = 0; i < self->remote->count; i++) {
        const char *path = inner_path(self, i);
        self->needed[i] |= path && wb_is_side_file_of(&self->top, wb_cstr(path));
    }
    return WB_OK;
}

static wb_status find(search *self, const char *path, wb_error *err) {
    bool is_file = false;
    for (size_t i = 0; i < self->remote->count; i++) {
        self->needed[i] = false;
        is_file |= strcmp(self->remote->paths[i], path) == 0;
    }
    if (is_file) {
        self->folder = (wb_str){path, (size_t)(wb_path_name(path) - path)};
        WB_TRY(list_folder(self, err));
        return need_weights(self, wb_path_name(path), err);
    }
    const char *folder = wb_arena_printf(&self->arena, "%s%s", path, path[0] ? "/" : "");
    if (!folder)
        return wb_fail_memory(err);
    self->folder = wb_cstr(folder);
    WB_TRY(list_folder(self, err));
    return need_folder(self, err);
}

wb_status wb_needed_files(const wb_remote *remote, const char *path, bool *needed, wb_error *err) {
    search self = {.remote = remote};
    self.needed = needed;
    wb_status status = find(&self, path, err);
    if (status)
        wb_error_prefix(err, "%s", remote->name);
    wb_index_free(&self.positions);
    wb_arena_free(&self.arena);
    return status;
}

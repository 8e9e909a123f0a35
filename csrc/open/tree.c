#include "open/tree.h"

#include <errno.h>
#include <stdlib.h>

#include "base/index.h"
#include "base/text.h"
#include "model/remote.h"

struct wb_tree {
    atomic_size_t references;
    wb_tree_reader reader; /* with its names and sizes in the arena */
    wb_index positions;
    wb_arena arena;
};

/* ---- Its life ------------------------------------------------------------------------------- */

static wb_status add_path(wb_tree *tree, const char *path, size_t position, const char **copy,
                          wb_error *err) {
    size_t earlier;
    *copy = wb_arena_copy(&tree->arena, wb_cstr(path));
    if (!*copy)
        return wb_fail_memory(err);
    WB_TRY(wb_index_add(&tree->positions, wb_cstr(*copy), position, &earlier, err));
    if (earlier == WB_ABSENT)
        return WB_OK;
    return wb_fail(err, WB_ERR_ARGUMENT, "%s lists %s twice", tree->reader.name, path);
}

static wb_status copy_names(wb_tree *tree, wb_error *err) {
    wb_tree_reader *reader = &tree->reader;
    if (!reader->name || !reader->read)
        return wb_fail(err, WB_ERR_ARGUMENT, "a tree's reader needs a name and a read function");
    const char **paths =
        (const char **)wb_arena_alloc(&tree->arena, reader->count + 1, sizeof *paths);
    uint64_t *sizes = wb_arena_alloc(&tree->arena, reader->count + 1, sizeof *sizes);
    reader->name = wb_arena_copy(&tree->arena, wb_cstr(reader->name));
    reader->model_name = wb_arena_copy(&tree->arena, wb_cstr(reader->model_name));
    if (!paths || !sizes || !reader->name || !reader->model_name)
        return wb_fail_memory(err);
    for (size_t i = 0; i < reader->count; i++) {
        WB_TRY(add_path(tree, reader->paths[i], i, &paths[i], err));
        sizes[i] = reader->sizes[i];
    }
    reader->paths = paths;
    reader->sizes = sizes;
    return WB_OK;
}

static void release_reader(const wb_tree_reader *reader) {
    if (reader->release)
        reader->release(reader->user);
}

wb_status wb_tree_new(const wb_tree_reader *reader, wb_tree **out, wb_error *err) {
    wb_tree *tree = calloc(1, sizeof *tree);
    if (!tree) {
        release_reader(reader);
        return wb_fail_memory(err);
    }
    atomic_init(&tree->references, 1);
    tree->reader = *reader;
    wb_status status = copy_names(tree, err);
    if (status)
        wb_tree_release(tree);
    else
        *out = tree;
    return status;
}

void wb_tree_release(wb_tree *tree) {
    if (!tree || atomic_fetch_sub(&tree->references, 1) != 1)
        return;
    release_reader(&tree->reader);
    wb_index_free(&tree->positions);
    wb_arena_free(&tree->arena);
    free(tree);
}

const char *wb_tree_model_name(const wb_tree *tree) {
    return tree->reader.model_name;
}

/* ---- Paths ---------------------------------------------------------------------------------- */

static wb_str without_outer_slashes(wb_str path) {
    while (wb_str_starts_with(path, "/"))
        path = wb_str_after(path, 1);
    while (wb_str_ends_with(path, "/"))
        path.size--;
    return path;
}

static wb_str inner_path(const wb_tree *tree, const char *path) {
    return without_outer_slashes(wb_cstr(path + strlen(tree->reader.name)));
}

static size_t find(const wb_tree *tree, const char *path) {
    return wb_index_find(&tree->positions, inner_path(tree, path));
}

wb_status wb_tree_locate(const wb_tree *tree, wb_arena *arena, const char *path, const char **out,
                         wb_error *err) {
    if (!tree)
        return wb_path_absolute(arena, path, out, err);
    wb_str inside = without_outer_slashes(wb_cstr(path));
    *out = inside.size ? wb_path_join(arena, tree->reader.name, inside) : tree->reader.name;
    return *out ? WB_OK : wb_fail_memory(err);
}

/* What follows the folder and its slash in a file's path, or NULL for a file outside it. */
static const char *below(wb_str folder, const char *path) {
    if (!folder.size)
        return path;
    bool inside = strncmp(path, folder.data, folder.size) == 0 && path[folder.size] == '/';
    return inside ? path + folder.size + 1 : NULL;
}

bool wb_tree_is_folder(const wb_tree *tree, const char *path) {
    if (!tree)
        return wb_path_is_folder(path);
    wb_str folder = inner_path(tree, path);
    for (size_t i = 0; i < tree->reader.count; i++)
        if (below(folder, tree->reader.paths[i]))
            return true;
    return !folder.size;
}

bool wb_tree_has(const wb_tree *tree, const char *path) {
    return tree ? find(tree, path) != WB_ABSENT : wb_path_exists(path);
}

static int by_name(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void sort_and_drop_repeats(wb_listing *listing) {
    size_t kept = 0;
    qsort(listing->names, listing->count, sizeof *listing->names, by_name);
    for (size_t i = 0; i < listing->count; i++)
        if (!kept || strcmp(listing->names[i], listing->names[kept - 1]) != 0)
            listing->names[kept++] = listing->names[i];
    listing->count = kept;
}

wb_status wb_tree_list(const wb_tree *tree, wb_arena *arena, const char *folder, wb_listing *out,
                       wb_error *err) {
    if (!tree)
        return wb_folder_list(arena, folder, out, err);
    wb_str inner = inner_path(tree, folder);
    out->count = 0;
    out->names = (const char **)wb_arena_alloc(arena, tree->reader.count + 1, sizeof *out->names);
    if (!out->names)
        return wb_fail_memory(err);
    for (size_t i = 0; i < tree->reader.count; i++) {
        const char *rest = below(inner, tree->reader.paths[i]);
        if (!rest)
            continue;
        const char *name = wb_arena_copy(arena, (wb_str){rest, strcspn(rest, "/")});
        if (!name)
            return wb_fail_memory(err);
        out->names[out->count++] = name;
    }
    sort_and_drop_repeats(out);
    return WB_OK;
}

/* ---- Files ---------------------------------------------------------------------------------- */

typedef struct member {
    wb_tree *tree;
    size_t position;
} member;

static wb_status read_member(void *state, uint64_t offset, void *out, size_t size, wb_error *err) {
    const member *self = state;
    const wb_tree_reader *reader = &self->tree->reader;
    char reason[WB_REASON_SIZE] = "";
    int code = reader->read(reader->user, self->position, offset, size, out, reason);
    if (!code)
        return WB_OK;
    wb_error_set(err, code == ECANCELED ? WB_ERR_CANCELLED : WB_ERR_IO, "%s/%s: %.*s", reader->name,
                 reader->paths[self->position], WB_REASON_SIZE,
                 reason[0] ? reason : strerror(code));
    err->os_errno = code;
    err->internal |= WB_NAMES_FILE;
    return err->status;
}

static void expect_range(void *state, uint64_t offset, uint64_t size) {
    const member *self = state;
    const wb_tree_reader *reader = &self->tree->reader;
    if (reader->expect)
        reader->expect(reader->user, self->position, offset, size);
}

static void close_member(void *state) {
    wb_tree_release(((member *)state)->tree);
    free(state);
}

wb_status wb_tree_open(const wb_tree *tree, const char *path, wb_file **out, wb_error *err) {
    if (!tree)
        return wb_file_open(path, WB_READ, out, err);
    size_t position = find(tree, path);
    if (position == WB_ABSENT)
        return wb_fail_os(err, ENOENT, "%s", path);
    member *self = malloc(sizeof *self);
    if (!self)
        return wb_fail_memory(err);
    *self = (member){(wb_tree *)tree, position};
    atomic_fetch_add(&self->tree->references, 1);
    wb_remote_file remote = {read_member, expect_range, close_member, self,
                             tree->reader.sizes[position]};
    return wb_file_adopt_remote(remote, path, out, err);
}

wb_status wb_tree_source(wb_file *file, uint64_t size, bool map, wb_source **out, wb_error *err) {
    return wb_file_is_remote(file) ? wb_source_of_remote(file, size, out, err)
                                   : wb_source_of_file(file, size, map, out, err);
}

void wb_tree_expect(const wb_tree *tree, const char *path) {
    size_t position = tree && path && tree->reader.expect ? find(tree, path) : WB_ABSENT;
    if (position != WB_ABSENT)
        tree->reader.expect(tree->reader.user, position, 0, 0);
}

#include "write/calibration.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/text.h"
#include "compute/views.h"
#include "open/formats.h"
#include "os/parallel.h"
#include "os/path.h"
#include "write/imatrix_dat.h"

#define MOMENTS_SUFFIX ".moments"
#define SENSITIVITY_SUFFIX ".sensitivity"
#define SHARING_PREFIX "imatrix.moments."

enum { SCAN_STEP = 8192, KEY_SIZE = 256 };

typedef struct entry {
    wb_str name; /* the matrix's */
    const wb_tensor *squares, *counts, *moments;
    double tokens, sensitivity;
    bool has_twin; /* another entry has the same role */
} entry;

struct wb_calibration {
    wb_model *model;
    const char *path; /* NULL for a model in memory */
    wb_arena arena;
    entry *entries;
    size_t count;
    wb_index by_name, by_role;
};

const char *wb_calibration_title(const wb_calibration *calibration) {
    return calibration->path ? calibration->path : "the calibration";
}

void wb_calibration_free(wb_calibration *calibration) {
    if (!calibration)
        return;
    wb_index_free(&calibration->by_name);
    wb_index_free(&calibration->by_role);
    wb_arena_free(&calibration->arena);
    wb_model_release(calibration->model);
    free(calibration);
}

/* ---- Reading -------------------------------------------------------------------------------- */

static wb_status read_dat(const wb_source *bytes, const char *path, wb_model **out, wb_error *err) {
    WB_TRY(wb_model_new(NULL, out, err));
    wb_status status = wb_imatrix_dat_read(bytes, *out, err);
    if (status == WB_ERR_FORMAT)
        wb_error_prefix(err, "%s is no GGUF, nor a whole importance matrix of the older form",
                        path);
    return status;
}

static wb_status open_model(const char *path, const wb_run *run, wb_model **out, wb_error *err) {
    wb_file *file;
    wb_file_status facts;
    wb_source *bytes;
    WB_TRY(wb_file_open(path, WB_READ, &file, err));
    if (wb_file_stat(file, &facts, err)) {
        wb_file_close(file);
        return err->status;
    }
    WB_TRY(wb_source_of_file(file, facts.size, true, &bytes, err));
    wb_str head = {bytes->data, wb_min(bytes->size, WB_HEAD_SIZE)};
    wb_status status = wb_format_recognise(head)
                           ? wb_open(path, &(wb_open_options){.run = *run}, out, err)
                           : read_dat(bytes, path, out, err);
    wb_source_release(bytes);
    return status;
}

/* Fails on NaN and infinity, and on a value below `least`. */
static wb_status find_mean(const wb_tensor *tensor, float least, double *out, wb_error *err) {
    float values[SCAN_STEP];
    double sum = 0;
    for (uint64_t first = 0; first < tensor->size; first += SCAN_STEP) {
        size_t count = wb_min(SCAN_STEP, tensor->size - first);
        WB_TRY(wb_tensor_read(tensor, first, count, WB_ENCODING(WB_F32), values,
                              &(wb_run){.threads = 1}, err));
        for (size_t i = 0; i < count; i++) {
            if (!(values[i] >= least && values[i] <= FLT_MAX))
                return wb_fail(err, WB_ERR_DATA,
                               "'%.*s' holds %g at %" PRIu64 ": calibrate again, in f32 or bf16 "
                               "if the model overflows f16",
                               WB_SHOW(tensor->name), values[i], first + i);
            sum += values[i];
        }
    }
    *out = tensor->size ? sum / (double)tensor->size : 0;
    return WB_OK;
}

static wb_status join(wb_arena *arena, wb_str first, wb_str second, wb_str *out, wb_error *err) {
    char *text = wb_arena_alloc(arena, first.size + second.size + 1, 1);
    if (!text)
        return wb_fail_memory(err);
    memcpy(text, first.data, first.size);
    memcpy(text + first.size, second.data, second.size);
    *out = (wb_str){text, first.size + second.size};
    return WB_OK;
}

static wb_status find_part(wb_calibration *c, wb_str name, const char *suffix,
                           const wb_tensor **out, wb_error *err) {
    WB_TRY(join(&c->arena, name, wb_cstr(suffix), &name, err));
    *out = wb_model_find(c->model, name);
    return WB_OK;
}

/* Its own, whose values are then checked, or those of the matrix that it shares an input with. */
static wb_status read_moments(wb_calibration *c, entry *e, wb_error *err) {
    wb_str key;
    double mean;
    WB_TRY(find_part(c, e->name, MOMENTS_SUFFIX, &e->moments, err));
    if (e->moments)
        return find_mean(e->moments, -FLT_MAX, &mean, err);
    WB_TRY(join(&c->arena, wb_cstr(SHARING_PREFIX), e->name, &key, err));
    const wb_value *owner = wb_model_lookup(c->model, WB_METADATA, key);
    if (owner && owner->type == WB_TYPE_STRING)
        WB_TRY(find_part(c, owner->data, MOMENTS_SUFFIX, &e->moments, err));
    if (owner && !e->moments)
        return wb_fail(err, WB_ERR_FORMAT, "the key '%.*s' names no matrix that has moments",
                       WB_SHOW(key));
    return WB_OK;
}

static wb_status read_entry(wb_calibration *c, entry *e, wb_error *err) {
    const wb_tensor *sensitivity;
    double mean;
    WB_TRY(find_part(c, e->name, WB_COUNTS_SUFFIX, &e->counts, err));
    if (!e->counts)
        return wb_fail(err, WB_ERR_FORMAT, "'%.*s' has sums but no counts", WB_SHOW(e->name));
    WB_TRY(find_mean(e->squares, 0, &mean, err));
    WB_TRY(find_mean(e->counts, 0, &e->tokens, err));
    WB_TRY(find_part(c, e->name, SENSITIVITY_SUFFIX, &sensitivity, err));
    if (sensitivity)
        WB_TRY(find_mean(sensitivity, 0, &e->sensitivity, err));
    return read_moments(c, e, err);
}

/* The same for a matrix under every kind of name. Empty if its role is unknown. */
static wb_str role_key(const wb_role *role, char out[KEY_SIZE]) {
    int size = snprintf(out, KEY_SIZE, "%.*s %" PRId64 " %" PRId64, WB_SHOW(role->name),
                        role->layer, role->expert);
    return (wb_str){out, role->name.size ? (size_t)size : 0};
}

/* A vision tower's layers have the same roles as the text model's, so a role may be taken twice. */
static wb_status index_entry(wb_calibration *c, size_t number, wb_error *err) {
    char text[KEY_SIZE];
    size_t earlier;
    wb_role role = wb_role_of(c->entries[number].name);
    wb_str key = role_key(&role, text);
    WB_TRY(wb_index_add(&c->by_name, c->entries[number].name, number, &earlier, err));
    if (key.size == 0)
        return WB_OK;
    WB_TRY(join(&c->arena, key, wb_cstr(""), &key, err));
    WB_TRY(wb_index_add(&c->by_role, key, number, &earlier, err));
    if (earlier != WB_ABSENT)
        c->entries[earlier].has_twin = true;
    return WB_OK;
}

static wb_status read_entries(wb_calibration *c, const wb_run *run, wb_error *err) {
    size_t count = wb_model_count(c->model);
    c->entries = wb_arena_alloc(&c->arena, count + 1, sizeof *c->entries);
    if (!c->entries)
        return wb_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        const wb_tensor *tensor = wb_model_tensor(c->model, i);
        if (!wb_str_ends_with(tensor->name, WB_SUMS_SUFFIX))
            continue;
        wb_str name = {tensor->name.data, tensor->name.size - strlen(WB_SUMS_SUFFIX)};
        c->entries[c->count] = (entry){.name = name, .squares = tensor};
        WB_TRY(read_entry(c, &c->entries[c->count], err));
        WB_TRY(index_entry(c, c->count++, err));
        WB_TRY(wb_run_tick(run, i, count, err));
    }
    if (c->count)
        return WB_OK;
    return wb_fail(err, WB_ERR_FORMAT,
                   "it holds no importance matrix: no tensor's name ends in " WB_SUMS_SUFFIX);
}

static wb_status load(wb_calibration *c, const wb_write_options *options, wb_error *err) {
    if (options->calibration)
        c->model = wb_model_retain(options->calibration);
    else
        WB_TRY(open_model(c->path, &options->run, &c->model, err));
    wb_status status = read_entries(c, &options->run, err);
    if (status && status != WB_ERR_CANCELLED)
        wb_error_prefix(err, "%s", wb_calibration_title(c));
    return status;
}

wb_status wb_calibration_open(const wb_write_options *options, wb_calibration **out,
                              wb_error *err) {
    *out = NULL;
    if (options->imatrix && options->calibration)
        return wb_fail(err, WB_ERR_ARGUMENT, "give imatrix or calibration, not both");
    if (!options->imatrix && !options->calibration)
        return WB_OK;
    wb_calibration *c = calloc(1, sizeof *c);
    if (!c)
        return wb_fail_memory(err);
    c->path = options->imatrix;
    wb_status status = load(c, options, err);
    if (status)
        wb_calibration_free(c);
    else
        *out = c;
    return status;
}

/* ---- Matching a model ----------------------------------------------------------------------- */

wb_status wb_calibration_check_depth(const wb_calibration *calibration, const wb_model *model,
                                     wb_error *err) {
    int64_t last = -1;
    for (size_t i = 0; i < wb_model_count(model); i++) {
        int64_t layer = wb_role_of(wb_model_tensor(model, i)->name).layer;
        last = layer > last ? layer : last;
    }
    for (const entry *e = calibration->entries; e < calibration->entries + calibration->count; e++)
        if (wb_model_count(model) && wb_role_of(e->name).layer > last)
            return wb_fail(err, WB_ERR_DATA,
                           "%s is for another model: it has '%.*s', and this one has %" PRId64
                           " layers",
                           wb_calibration_title(calibration), WB_SHOW(e->name), last + 1);
    return WB_OK;
}

/* A matrix that one model has apart and another fused reads the same input either way. */
static const struct {
    const char *role, *stand_in;
} stand_ins[] = {
    {"attn_q", "attn_qkv"},
    {"attn_k", "attn_qkv"},
    {"attn_v", "attn_qkv"},
    {"attn_qkv", "attn_q"},
    {"attn_v_b", "attn_kv_b"}, /* llama.cpp gives it weighted means of those inputs */
    {"ffn_gate", "ffn_up"},
    {"ffn_gate_exps", "ffn_gate_up_exps"},
    {"ffn_up_exps", "ffn_gate_up_exps"},
    {"ffn_gate_up_exps", "ffn_up_exps"},
};

static const entry *entry_with_role(const wb_calibration *c, const wb_role *role) {
    char text[KEY_SIZE];
    size_t number = wb_index_find(&c->by_role, role_key(role, text));
    return number == WB_ABSENT || c->entries[number].has_twin ? NULL : &c->entries[number];
}

static const entry *entry_with_input(const wb_calibration *c, wb_role role) {
    const entry *found = entry_with_role(c, &role);
    for (size_t i = 0; !found && i < WB_COUNT(stand_ins); i++) {
        if (wb_str_is(role.name, stand_ins[i].role)) {
            role.name = wb_cstr(stand_ins[i].stand_in);
            return entry_with_role(c, &role);
        }
    }
    return found;
}

static wb_status refuse_shape(const wb_calibration *c, const wb_tensor *part,
                              const wb_tensor *matrix, wb_error *err) {
    return wb_fail(err, WB_ERR_DATA, "%s is for another model: its '%.*s' is %s, but '%.*s' is %s",
                   wb_calibration_title(c), WB_SHOW(part->name),
                   wb_form_shape_text(&part->form).text, WB_SHOW(matrix->name),
                   wb_form_shape_text(&matrix->form).text);
}

/* The entry as [experts, in] and [experts, in, block]. `experts` is how many it must have, unless
 * it has one for all; 0 allows any number. */
static wb_status take(const wb_calibration *c, const entry *e, const wb_tensor *matrix,
                      uint64_t experts, wb_inputs *out, wb_error *err) {
    uint64_t width = wb_form_row_length(&matrix->form), own = e->squares->size / width;
    const wb_form *form = &e->squares->form;
    bool is_one_row = e->squares->size == wb_form_row_length(form);
    if (own == 0 || e->squares->size % width || (experts && own != experts && own != 1) ||
        (!is_one_row && wb_form_row_length(form) != width))
        return refuse_shape(c, e->squares, matrix, err);
    out->tokens = e->tokens;
    out->sensitivity = e->sensitivity;
    WB_TRY(wb_tensor_reshape(e->squares, 2, (uint64_t[]){own, width}, &out->squares, err));
    if (!e->moments)
        return WB_OK;
    form = &e->moments->form;
    if (form->ndim != 3 || form->shape[0] != own || form->shape[1] != width ||
        form->shape[2] == 0 || form->shape[2] > width)
        return refuse_shape(c, e->moments, matrix, err);
    if (e->counts->size != own)
        return refuse_shape(c, e->counts, matrix, err);
    out->moments = wb_tensor_retain(e->moments);
    return wb_tensor_reshape(e->counts, 1, &own, &out->counts, err);
}

static wb_status select_expert(const wb_inputs *all, uint64_t expert, wb_inputs *out,
                               wb_error *err) {
    *out = (wb_inputs){.tokens = all->tokens, .sensitivity = all->sensitivity};
    WB_TRY(wb_tensor_slice(all->squares, 0, expert, 1, &out->squares, err));
    if (!all->moments)
        return WB_OK;
    WB_TRY(wb_tensor_slice(all->moments, 0, expert, 1, &out->moments, err));
    return wb_tensor_slice(all->counts, 0, expert, 1, &out->counts, err);
}

/* For one expert's own matrix, from an entry for the whole stack. */
static wb_status take_one_expert(const wb_calibration *c, const entry *e, const wb_tensor *matrix,
                                 uint64_t expert, wb_inputs *out, wb_error *err) {
    wb_inputs all = {0};
    wb_status status = take(c, e, matrix, 0, &all, err);
    if (!status && expert >= e->squares->size / wb_form_row_length(&matrix->form))
        status = refuse_shape(c, e->squares, matrix, err);
    if (!status)
        status = select_expert(&all, expert, out, err);
    wb_inputs_release(&all);
    return status;
}

static wb_status stack(const wb_inputs *each, size_t count, const wb_tensor **parts, wb_inputs *out,
                       wb_error *err) {
    for (size_t i = 0; i < count; i++) {
        parts[i] = each[i].squares;
        out->tokens += each[i].tokens / (double)count;
        out->sensitivity += each[i].sensitivity / (double)count;
    }
    WB_TRY(wb_tensor_concat(parts, count, 0, &out->squares, err));
    for (size_t i = 0; i < count; i++) {
        parts[i] = each[i].moments;
        if (!parts[i])
            return WB_OK;
    }
    WB_TRY(wb_tensor_concat(parts, count, 0, &out->moments, err));
    for (size_t i = 0; i < count; i++)
        parts[i] = each[i].counts;
    return wb_tensor_concat(parts, count, 0, &out->counts, err);
}

/* For a stack, from an entry for each expert. `role` is the stack's. */
static wb_status take_each_expert(const wb_calibration *c, wb_role role, const wb_tensor *matrix,
                                  size_t count, wb_inputs *out, wb_error *err) {
    for (role.expert = 0; (size_t)role.expert < count; role.expert++)
        if (!entry_with_input(c, role))
            return WB_OK;
    /* NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): the stack is not empty */
    wb_inputs *each = calloc(count, sizeof *each);
    const wb_tensor **parts = (const wb_tensor **)calloc(count, sizeof(void *));
    wb_status status = each && parts ? WB_OK : wb_fail_memory(err);
    for (role.expert = 0; !status && (size_t)role.expert < count; role.expert++)
        status = take(c, entry_with_input(c, role), matrix, 1, &each[role.expert], err);
    if (!status)
        status = stack(each, count, parts, out, err);
    for (size_t i = 0; each && i < count; i++)
        wb_inputs_release(&each[i]);
    free(each);
    free((void *)parts);
    return status;
}

/* A tied embedding may take the head's entry. A head may always take the embedding's, since a merge
 * may have untied the two after they were calibrated. */
static const entry *entry_of_tied(const wb_calibration *c, const wb_tensor *head,
                                  const wb_tensor *matrix, wb_role role) {
    bool is_head = wb_str_is(role.name, "output");
    bool is_tied =
        wb_str_is(role.name, "token_embd") && (!head || wb_tensor_same_storage(matrix, head));
    role.name = wb_cstr(is_head ? "token_embd" : "output");
    return is_head || is_tied ? entry_with_role(c, &role) : NULL;
}

wb_status wb_calibration_look_up(const wb_calibration *calibration, const wb_tensor *head,
                                 const wb_tensor *matrix, wb_inputs *out, wb_error *err) {
    const wb_form *form = &matrix->form;
    if (form->ndim < 2 || matrix->size == 0)
        return WB_OK;
    uint64_t experts = matrix->size / form->shape[form->ndim - 1] / form->shape[form->ndim - 2];
    size_t number = wb_index_find(&calibration->by_name, matrix->name);
    if (number != WB_ABSENT)
        return take(calibration, &calibration->entries[number], matrix, experts, out, err);
    wb_role role = wb_role_of(matrix->name);
    if (role.parameter.size && !wb_str_is(role.parameter, "weight"))
        return WB_OK;
    const entry *found = entry_with_input(calibration, role);
    if (!found)
        found = entry_of_tied(calibration, head, matrix, role);
    if (found)
        return take(calibration, found, matrix, experts, out, err);
    if (role.expert < 0)
        return take_each_expert(calibration, role, matrix, experts, out, err);
    uint64_t expert = (uint64_t)role.expert;
    role.expert = -1;
    found = entry_with_input(calibration, role);
    return found ? take_one_expert(calibration, found, matrix, expert, out, err) : WB_OK;
}

void wb_inputs_release(wb_inputs *inputs) {
    wb_tensor_release(inputs->squares);
    wb_tensor_release(inputs->moments);
    wb_tensor_release(inputs->counts);
}

/* ---- Labelling ------------------------------------------------------------------------------ */

static wb_status set(wb_model *model, const char *key, wb_value value, wb_error *err) {
    return wb_model_set(model, WB_METADATA, wb_cstr(key), &value, err);
}

/* Only the file's name is recorded: its folder says nothing to those who get the model. */
wb_status wb_calibration_label(const wb_calibration *calibration, wb_model *model, wb_error *err) {
    if (calibration->path) {
        wb_str name = wb_cstr(wb_path_name(calibration->path));
        WB_TRY(set(model, "quantize.imatrix.file", wb_value_from_text(WB_TYPE_STRING, name), err));
    }
    const wb_value *datasets =
        wb_model_lookup(calibration->model, WB_METADATA, wb_cstr(WB_DATASETS_KEY));
    wb_value rest = datasets ? *datasets : (wb_value){0}, first;
    if (rest.type == WB_TYPE_ARRAY && wb_value_next(&rest, &first) && first.type == WB_TYPE_STRING)
        WB_TRY(set(model, "quantize.imatrix.dataset", first, err));
    WB_TRY(set(model, "quantize.imatrix.entries_count",
               wb_value_from_int(WB_TYPE_U32, (int64_t)calibration->count), err));
    int64_t chunks;
    if (!wb_model_int(calibration->model, WB_CHUNK_COUNT_KEY, &chunks) || chunks <= 0)
        return WB_OK;
    return set(model, "quantize.imatrix.chunks_count", wb_value_from_int(WB_TYPE_U32, chunks), err);
}

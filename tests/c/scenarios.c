#include "scenarios.h"

#include <math.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "check.h"
#include "hash/hash.h"

enum { COLUMNS = 256, RANK = 2, MOST_HELD = 24 };

#define MATRIX "blk.0.ffn_up.weight"
#define VECTOR "output_norm.weight"

/* A scenario's handles live here, so that it can return at any point. */
typedef struct job {
    setting how;
    wb_error *err;
    uint32_t digest;
    wb_model *models[MOST_HELD];
    wb_tensor *tensors[MOST_HELD];
    wb_report *report;
    wb_log *log;
    wb_spool *spool;
} job;

/* ---- Tools ---------------------------------------------------------------------------------- */

static wb_model **model_slot(job *j) {
    size_t i = 0;
    while (j->models[i])
        CHECK(++i < MOST_HELD);
    return &j->models[i];
}

static wb_tensor **tensor_slot(job *j) {
    size_t i = 0;
    while (j->tensors[i])
        CHECK(++i < MOST_HELD);
    return &j->tensors[i];
}

static void observe(job *j, const void *data, size_t size) {
    j->digest = wb_crc32c(j->digest, data, size);
}

/* A report that silently lacked a note would change the digest. */
static void observe_report(job *j) {
    const wb_note *note;
    const wb_report_row *row;
    for (size_t i = 0; (note = wb_report_note(j->report, i)); i++)
        observe(j, note->text, strlen(note->text));
    for (size_t i = 0; (row = wb_report_tensor(j->report, i)); i++) {
        observe(j, row->name.data, row->name.size);
        observe(j, &row->survived, sizeof row->survived);
    }
    wb_report_free(j->report);
    j->report = NULL;
}

static const wb_encoding *encoding(const char *name) {
    const wb_encoding *found;
    wb_error err;
    CHECK_OK(wb_encoding_find(name, &found, &err));
    return found;
}

static wb_ref generation(int64_t number) {
    return (wb_ref){.kind = WB_REF_NUMBER, .generation = number};
}

static wb_status random_matrix(job *j, uint64_t rows, uint64_t columns, uint64_t seed,
                               const wb_tensor **out) {
    size_t count = rows * columns;
    float *values = malloc(count * sizeof *values);
    if (!values)
        return wb_fail_memory(j->err);
    for (size_t i = 0; i < count; i++)
        values[i] = random_unit(&seed);
    wb_tensor **slot = tensor_slot(j);
    WB_TRY(wb_tensor_wrap((wb_memory){values, count * sizeof *values, free, values},
                          encoding("f32"), 2, (uint64_t[]){rows, columns}, slot, j->err));
    *out = *slot;
    return WB_OK;
}

static wb_status open_model(job *j, const char *path, const wb_model **out) {
    wb_model **slot = model_slot(j);
    WB_TRY(wb_open(path, &(wb_open_options){.verify = WB_VERIFY_ALWAYS, .run = j->how.run}, slot,
                   j->err));
    *out = *slot;
    return WB_OK;
}

static wb_status open_matrix(job *j, const char *path, const wb_tensor **out) {
    const wb_model *model;
    WB_TRY(open_model(j, path, &model));
    return wb_model_get(model, wb_cstr(MATRIX), out, j->err);
}

static wb_status write_model(job *j, const wb_model *model, const char *path,
                             wb_write_options options) {
    options.run = j->how.run;
    WB_TRY(wb_write(model, path, &options, &j->report, j->err));
    observe_report(j);
    return WB_OK;
}

static wb_status convert(job *j, const char *from, const char *to, wb_write_options options) {
    const wb_model *source;
    WB_TRY(open_model(j, from, &source));
    return write_model(j, source, to, options);
}

static wb_status expect_close(job *j, const wb_tensor *a, const wb_tensor *b, double tolerance) {
    wb_difference found;
    WB_TRY(wb_tensor_diff(a, b, &j->how.run, &found, j->err));
    CHECK(found.status == (tolerance ? WB_DIFF_CHANGED : WB_DIFF_EQUAL));
    CHECK_THAT(found.max_error <= tolerance, "the error is %g", found.max_error);
    observe(j, &found.rmse, sizeof found.rmse);
    return WB_OK;
}

static wb_status expect_sound(job *j, const char *path, const char *source) {
    wb_verify_options options = {.source = source, .strict = true, .run = j->how.run};
    WB_TRY(wb_verify(path, &options, &j->report, j->err));
    CHECK_THAT(wb_report_ok(j->report), "%s", wb_report_note(j->report, 0)->text);
    observe_report(j);
    return WB_OK;
}

/* The file verifies, and its matrix is the first one to within the tolerance. */
static wb_status expect_matrix(job *j, const char *path, const char *stored_as, double tolerance) {
    const wb_tensor *original, *found;
    WB_TRY(expect_sound(j, path, NULL));
    WB_TRY(random_matrix(j, j->how.rows, COLUMNS, 1, &original));
    WB_TRY(open_matrix(j, path, &found));
    CHECK(wb_tensor_describe(found).encoding == encoding(stored_as));
    return expect_close(j, original, found, tolerance);
}

/* ---- Writing and converting ----------------------------------------------------------------- */

static wb_status set_text(job *j, wb_model *model, wb_table table, const char *key, wb_type type,
                          const char *text) {
    wb_value value = wb_value_from_text(type, wb_cstr(text));
    return wb_model_set(model, table, wb_cstr(key), &value, j->err);
}

static wb_status describe(job *j, wb_model *model) {
    static const char two_words[] = "\1\0\0\0\0\0\0\0a\1\0\0\0\0\0\0\0b";
    wb_value layers = wb_value_from_int(WB_TYPE_U32, 1);
    wb_value tokens = {.type = WB_TYPE_ARRAY, .item_type = WB_TYPE_STRING, .count = 2};
    tokens.data = (wb_str){two_words, sizeof two_words - 1};
    WB_TRY(set_text(j, model, WB_METADATA, "general.architecture", WB_TYPE_STRING, "llama"));
    WB_TRY(set_text(j, model, WB_METADATA, "recipe", WB_TYPE_JSON, "{\"steps\": [1, 2]}"));
    WB_TRY(wb_model_set(model, WB_METADATA, wb_cstr("llama.block_count"), &layers, j->err));
    WB_TRY(wb_model_set(model, WB_METADATA, wb_cstr("tokenizer.ggml.tokens"), &tokens, j->err));
    WB_TRY(set_text(j, model, WB_FILES, "config.json", WB_TYPE_BYTES,
                    "{\"num_hidden_layers\": 1, \"rope_theta\": 1e4}"));
    return set_text(j, model, WB_FILES, "tokenizer.json", WB_TYPE_BYTES,
                    "{\"model\": {\"type\": \"BPE\", \"vocab\": {\"a\": 0, \"b\": 1}, "
                    "\"merges\": [\"a b\"]}}");
}

static wb_status save(job *j) {
    const wb_tensor *matrix, *vector;
    wb_model **model = model_slot(j);
    WB_TRY(wb_model_new(NULL, model, j->err));
    WB_TRY(random_matrix(j, j->how.rows, COLUMNS, 1, &matrix));
    WB_TRY(random_matrix(j, 1, 7, 2, &vector));
    WB_TRY(wb_model_add(*model, wb_cstr(MATRIX), matrix, j->err));
    WB_TRY(wb_model_add(*model, wb_cstr(VECTOR), vector, j->err));
    WB_TRY(describe(j, *model));
    WB_TRY(write_model(j, *model, "m.hk", (wb_write_options){0}));
    return expect_matrix(j, "m.hk", "f32", 0);
}

static wb_status to_gguf(job *j) {
    WB_TRY(convert(j, "m.hk", "m.gguf", (wb_write_options){.encoding = "q8_0"}));
    return expect_matrix(j, "m.gguf", "q8_0", 0.005);
}

static wb_status to_p64(job *j) {
    WB_TRY(convert(j, "m.gguf", "m.p64", (wb_write_options){.page_size = 256}));
    return expect_sound(j, "m.p64", "m.gguf");
}

static wb_status to_ternary(job *j) {
    wb_write_options options = {.page_size = 256, .ffn = "ternary", .revision = 1};
    WB_TRY(convert(j, "m.gguf", "ternary.p64", options));
    return expect_matrix(j, "ternary.p64", "ternary", 1);
}

static wb_status to_safetensors(job *j) {
    WB_TRY(convert(j, "m.p64", "m.safetensors", (wb_write_options){.encoding = "bf16"}));
    return expect_matrix(j, "m.safetensors", "bf16", 0.01);
}

static wb_status onto_itself(job *j) {
    wb_rule rules[] = {{wb_cstr("blk.*"), "f16"}, {wb_cstr("*"), WB_SKIP}};
    wb_write_options options = {.rules = rules, .rule_count = WB_COUNT(rules)};
    WB_TRY(convert(j, "m.gguf", "m.gguf", options));
    return expect_matrix(j, "m.gguf", "f16", 0.006);
}

static wb_status to_packed(job *j) {
    wb_write_options options = {.encoding = "dq4", .residual = true, .seal = true};
    WB_TRY(convert(j, "m.safetensors", "packed.hk", options));
    return expect_matrix(j, "packed.hk", "dq4", 0.01);
}

static wb_status to_folder(job *j) {
    WB_TRY(convert(j, "m.hk", "folder", (wb_write_options){.max_shard_size = 1024}));
    return expect_matrix(j, "folder", "f32", 0);
}

static wb_status folder_to_p64(job *j) {
    WB_TRY(convert(j, "folder", "raw.p64", (wb_write_options){.page_size = 256}));
    return expect_sound(j, "raw.p64", "folder");
}

static wb_status to_hk_shards(job *j) {
    WB_TRY(convert(j, "folder", "set.hk", (wb_write_options){.max_shard_size = 1024}));
    return expect_sound(j, "set-00002-of-00002.hk", "m.hk");
}

static wb_status to_gguf_shards(job *j) {
    WB_TRY(convert(j, "set.hk", "split.gguf", (wb_write_options){.max_shard_size = 1024}));
    return expect_sound(j, "split-00001-of-00002.gguf", "m.hk");
}

static wb_status spool(job *j) {
    const wb_tensor *matrix;
    wb_model **model = model_slot(j);
    WB_TRY(wb_model_new(NULL, model, j->err));
    WB_TRY(wb_spool_new("spooled.gguf", &j->spool, j->err));
    WB_TRY(random_matrix(j, j->how.rows, COLUMNS, 1, &matrix));
    wb_tensor **parked = tensor_slot(j);
    WB_TRY(wb_spool_add(j->spool, matrix, &j->how.run, parked, j->err));
    WB_TRY(wb_model_add(*model, wb_cstr(MATRIX), *parked, j->err));
    WB_TRY(write_model(j, *model, "spooled.gguf", (wb_write_options){.encoding = "q4_k_m"}));
    return expect_sound(j, "spooled.gguf", NULL);
}

/* The sums are under another kind of name. */
static wb_status save_inputs(job *j) {
    static const float ones[COLUMNS] = {1, 1};
    wb_model **inputs = model_slot(j);
    wb_tensor **sums = tensor_slot(j);
    WB_TRY(wb_model_new(NULL, inputs, j->err));
    WB_TRY(wb_tensor_wrap((wb_memory){.data = ones, .size = sizeof ones}, encoding("f32"), 2,
                          (uint64_t[]){1, COLUMNS}, sums, j->err));
    WB_TRY(wb_model_add(*inputs, wb_cstr("h.0.up_proj.weight.in_sum2"), *sums, j->err));
    WB_TRY(wb_model_add(*inputs, wb_cstr("h.0.up_proj.weight.counts"), *sums, j->err));
    return write_model(j, *inputs, "inputs.gguf", (wb_write_options){0});
}

static wb_status to_size(job *j) {
    wb_write_options options = {.size = 1024 + j->how.rows * COLUMNS * 3 / 4,
                                .imatrix = "inputs.gguf"};
    WB_TRY(convert(j, "m.gguf", "fitted.gguf", options));
    return expect_sound(j, "fitted.gguf", NULL);
}

static wb_status set_metadata(job *j) {
    const wb_model *edited;
    wb_value value = wb_value_from_text(WB_TYPE_STRING, wb_cstr("edited"));
    wb_update updates[] = {{wb_cstr("note"), &value}, {wb_cstr("recipe"), NULL}};
    WB_TRY(wb_set_metadata("set.hk", updates, WB_COUNT(updates), &j->how.run, &j->report, j->err));
    observe_report(j);
    WB_TRY(open_model(j, "set.hk", &edited));
    CHECK(wb_str_is(wb_model_lookup(edited, WB_METADATA, updates[0].key)->data, "edited"));
    CHECK(!wb_model_lookup(edited, WB_METADATA, updates[1].key));
    return WB_OK;
}

static wb_status seal(job *j) {
    WB_TRY(wb_seal("m.hk", &j->how.run, j->err));
    return expect_sound(j, "m.hk", NULL);
}

/* ---- Reading -------------------------------------------------------------------------------- */

static wb_status look_for_extremes(job *j, const wb_tensor *matrix, wb_stats stats) {
    double rms[COLUMNS], peak[COLUMNS], mean[COLUMNS];
    wb_outlier furthest;
    WB_TRY(wb_tensor_outliers(matrix, 1, &j->how.run, &furthest, j->err));
    WB_TRY(wb_tensor_profile(matrix, 1, &j->how.run, (wb_profile){rms, peak, mean}, j->err));
    CHECK(furthest.value == stats.min || furthest.value == stats.max);
    CHECK(peak[furthest.index[1]] >= fabs(furthest.value));
    observe(j, rms, sizeof rms);
    return WB_OK;
}

static wb_status measure(job *j) {
    const wb_model *model, *shards;
    uint64_t histogram[2];
    char fingerprints[2][WB_DIGEST_HEX], identity[WB_DIGEST_HEX];
    wb_stats stats;
    WB_TRY(open_model(j, "m.hk", &model));
    WB_TRY(open_model(j, "folder", &shards));
    WB_TRY(wb_tensor_stats(wb_model_tensor(model, 0), histogram, 2, &j->how.run, &stats, j->err));
    CHECK(histogram[0] + histogram[1] == j->how.rows * COLUMNS && stats.min >= -1 && stats.max < 1);
    CHECK(fabs(stats.std - sqrt(1.0 / 3)) < 0.03);
    observe(j, &stats, sizeof stats);
    WB_TRY(look_for_extremes(j, wb_model_tensor(model, 0), stats));
    WB_TRY(wb_model_fingerprint(model, &j->how.run, fingerprints[0], j->err));
    WB_TRY(wb_model_fingerprint(shards, &j->how.run, fingerprints[1], j->err));
    CHECK(strcmp(fingerprints[0], fingerprints[1]) == 0);
    return wb_model_identity(shards, &j->how.run, identity, j->err);
}

static wb_status views(job *j) {
    const wb_tensor *matrix;
    float expected, found;
    WB_TRY(open_matrix(j, "m.p64", &matrix));
    wb_tensor **view = tensor_slot(j);
    WB_TRY(wb_tensor_take_rows(matrix, (uint64_t[]){3, 1}, 2, &view[0], j->err));
    WB_TRY(wb_tensor_transpose(view[0], &view[1], j->err));
    WB_TRY(wb_tensor_reshape(view[1], 1, (uint64_t[]){(uint64_t)2 * COLUMNS}, &view[2], j->err));
    WB_TRY(wb_tensor_rename(view[2], wb_cstr("view"), &view[3], j->err));
    WB_TRY(wb_tensor_load(view[3], &j->how.run, &view[4], j->err));
    WB_TRY(wb_tensor_private_copy(view[4], &j->how.run, &view[5], j->err));
    WB_TRY(wb_tensor_private_copy(matrix, &j->how.run, &view[6], j->err));
    WB_TRY(wb_tensor_read(view[6], COLUMNS + 5, 1, encoding("f32"), &expected, NULL, j->err));
    WB_TRY(wb_tensor_read_bytes(view[5], WB_STREAM_DATA, 11 * sizeof found, sizeof found, &found,
                                NULL, j->err));
    CHECK(found == expected);
    return WB_OK;
}

static wb_status sparsify(job *j) {
    const wb_tensor *matrix;
    wb_encode_options options = {.prune = true, .run = j->how.run};
    WB_TRY(open_matrix(j, "m.hk", &matrix));
    wb_tensor **sparse = tensor_slot(j);
    WB_TRY(wb_tensor_encode(matrix, encoding("sparse_2_4"), &options, &sparse[0], j->err));
    WB_TRY(wb_tensor_encode(sparse[0], encoding("bitmask"), &options, &sparse[1], j->err));
    return expect_close(j, sparse[0], sparse[1], 0);
}

static wb_status calibrate(job *j) {
    static float products[COLUMNS][32];
    for (size_t i = 0; i < COLUMNS; i++)
        for (size_t k = 0; k < 32; k++)
            products[i][k] = i % 32 == k ? 1 : 0.25f;
    const wb_tensor *matrix;
    WB_TRY(open_matrix(j, "m.hk", &matrix));
    wb_tensor **made = tensor_slot(j);
    WB_TRY(wb_tensor_wrap((wb_memory){.data = products, .size = sizeof products}, encoding("f32"),
                          2, (uint64_t[]){COLUMNS, 32}, &made[0], j->err));
    wb_encode_options options = {.run = j->how.run, .moments = made[0]};
    WB_TRY(wb_tensor_encode(matrix, encoding("q6_k"), &options, &made[1], j->err));
    return expect_close(j, matrix, made[1], 0.1);
}

/* ---- Lineage -------------------------------------------------------------------------------- */

static wb_status check_out(job *j, wb_ref ref, const wb_model **out) {
    wb_model **slot = model_slot(j);
    WB_TRY(wb_lineage_checkout("m.hk", ref, &(wb_open_options){.run = j->how.run}, slot, NULL,
                               j->err));
    *out = *slot;
    return WB_OK;
}

/* `expected` has each record's generation, with a star after head's. */
static wb_status expect_log(job *j, const char *expected) {
    const wb_record *record;
    char found[32] = "";
    wb_log_free(j->log);
    j->log = NULL;
    WB_TRY(wb_lineage_log("m.hk", NULL, &j->how.run, &j->log, NULL, j->err));
    for (size_t i = 0; (record = wb_log_record(j->log, i)); i++) {
        size_t used = strlen(found);
        snprintf(found + used, sizeof found - used, "%u%s", record->generation,
                 record->head ? "*" : "");
        observe(j, record->id, sizeof record->id);
    }
    CHECK_THAT(strcmp(found, expected) == 0, "the log is %s", found);
    return WB_OK;
}

static wb_status finish_edit(job *j, const char *expected_log) {
    observe_report(j);
    return expect_log(j, expected_log);
}

static wb_status append_adapter(job *j) {
    const wb_tensor *a, *b, *norms, *bias;
    wb_value steps = wb_value_from_int(WB_TYPE_U32, 100);
    WB_TRY(random_matrix(j, RANK, COLUMNS, 3, &a));
    WB_TRY(random_matrix(j, j->how.rows, RANK, 4, &b));
    WB_TRY(random_matrix(j, 1, COLUMNS, 5, &norms));
    WB_TRY(random_matrix(j, 1, 7, 6, &bias));
    wb_op ops[] = {
        wb_op_lora(wb_cstr(MATRIX), a, b, NULL, false),
        {.kind = WB_OP_RESCALE, .target = wb_cstr(MATRIX), .a = norms, .transposed = true},
        {.kind = WB_OP_ADD, .target = wb_cstr(VECTOR), .a = bias, .scale = 1},
        {.kind = WB_OP_COPY, .target = wb_cstr("twin"), .source = wb_cstr(VECTOR)},
        {.kind = WB_OP_METADATA, .target = wb_cstr("steps"), .value = &steps},
    };
    wb_append_options options = {.name = wb_cstr("sft"),
                                 .metrics = &(wb_metric){wb_cstr("loss"), 0.5},
                                 .metric_count = 1,
                                 .details = wb_cstr("{\"r\": 2}"),
                                 .run = j->how.run};
    WB_TRY(wb_lineage_append("m.hk", ops, WB_COUNT(ops), &options, &j->log, &j->report, j->err));
    return finish_edit(j, "1*");
}

static wb_status append_model(job *j) {
    const wb_model *tuned, *head;
    wb_append_options options = {.on = generation(0), .run = j->how.run};
    WB_TRY(open_model(j, "m.gguf", &tuned));
    WB_TRY(wb_lineage_append_model("m.hk", tuned, &options, &j->log, &j->report, j->err));
    WB_TRY(finish_edit(j, "12*"));
    WB_TRY(check_out(j, (wb_ref){0}, &head));
    CHECK(wb_model_count(head) == 1);
    return expect_close(j, wb_model_tensor(tuned, 0), wb_model_tensor(head, 0), 0);
}

static wb_status append_bytes(job *j) {
    char payload[6];
    wb_append_options options = {.kind = "code_eval", .run = j->how.run};
    WB_TRY(wb_lineage_append_bytes("m.hk", wb_cstr("passed"), &options, NULL, &j->report, j->err));
    WB_TRY(finish_edit(j, "12*3"));
    WB_TRY(wb_lineage_payload("m.hk", generation(3), payload, sizeof payload, NULL, j->err));
    CHECK(memcmp(payload, "passed", sizeof payload) == 0);
    return WB_OK;
}

static wb_status inspect_history(job *j) {
    const wb_record *best;
    wb_ref by_name = {.kind = WB_REF_TEXT, .text = wb_cstr("sft")};
    WB_TRY(wb_lineage_operations("m.hk", by_name, &j->how.run, &j->log, j->err));
    WB_TRY(wb_log_best(j->log, wb_cstr("loss"), NULL, &best, j->err));
    CHECK(best->op_count == 5 && best->ops[4].value->bits == 100);
    return expect_sound(j, "m.hk", NULL);
}

static wb_status merge(job *j) {
    const wb_model *tuned;
    const wb_tensor *merged;
    WB_TRY(check_out(j, generation(1), &tuned));
    WB_TRY(write_model(j, tuned, "merged.gguf", (wb_write_options){.encoding = "q8_0"}));
    WB_TRY(open_matrix(j, "merged.gguf", &merged));
    return expect_close(j, wb_model_find(tuned, wb_cstr(MATRIX)), merged, 0.005);
}

/* The transposition buffers the merged values, and the write rounds and measures them. */
static wb_status merge_views(job *j) {
    wb_open_options unrounded = {.run = j->how.run, .encoding = encoding("f32")};
    wb_model **checkout = model_slot(j);
    WB_TRY(wb_lineage_checkout("m.hk", generation(1), &unrounded, checkout, NULL, j->err));
    wb_model **renamed = model_slot(j);
    WB_TRY(wb_model_rename(*checkout, &(wb_renaming){wb_cstr(MATRIX), wb_cstr("w")}, 1, renamed,
                           j->err));
    const wb_tensor *matrix = wb_model_find(*renamed, wb_cstr("w"));
    wb_tensor **view = tensor_slot(j);
    WB_TRY(wb_tensor_slice(matrix, 1, 3, 5, &view[0], j->err));
    WB_TRY(wb_tensor_concat((const wb_tensor *[]){matrix, view[0]}, 2, 1, &view[1], j->err));
    WB_TRY(wb_tensor_transpose(view[1], &view[2], j->err));
    WB_TRY(wb_model_add(*renamed, wb_cstr("view"), view[2], j->err));
    wb_write_options options = {.encoding = "bf16", .rounding = "stochastic"};
    return write_model(j, *renamed, "merged.safetensors", options);
}

static wb_status carry_history(job *j) {
    WB_TRY(convert(j, "m.hk", "m.hk", (wb_write_options){.alignment = 4096}));
    return expect_log(j, "12*3");
}

static wb_status roll_back(job *j) {
    WB_TRY(wb_lineage_rollback("m.hk", generation(1), false, &j->how.run, &j->report, j->err));
    return finish_edit(j, "1*23");
}

static wb_status drop(job *j) {
    wb_ref second = generation(2);
    WB_TRY(wb_lineage_drop("m.hk", &second, 1, &j->how.run, &j->report, j->err));
    return finish_edit(j, "1*3");
}

static wb_status damage(job *j) {
    FILE *file = fopen("m.hk", "r+b");
    CHECK(file && fseek(file, -8, SEEK_END) == 0 && fputc('!', file) != EOF && fclose(file) == 0);
    WB_TRY(wb_verify("m.hk", NULL, &j->report, j->err));
    CHECK(!wb_report_ok(j->report));
    observe_report(j);
    return WB_OK;
}

static wb_status repair(job *j) {
    WB_TRY(wb_lineage_repair("m.hk", &j->how.run, &j->report, j->err));
    return finish_edit(j, "1*");
}

static wb_status combine_adapters(job *j) {
    const wb_ref refs[] = {generation(1), generation(1)};
    wb_combine_options how = {.weights = (const double[]){1, 3}, .run = j->how.run};
    WB_TRY(wb_lineage_combine("m.hk", refs, 2, &how, &(wb_append_options){.run = j->how.run},
                              &j->log, &j->report, j->err));
    return finish_edit(j, "12*");
}

static wb_status combine_models(job *j) {
    const wb_model *tuned;
    const wb_tensor *matrix;
    wb_model **base = model_slot(j);
    WB_TRY(wb_model_new(NULL, base, j->err));
    WB_TRY(random_matrix(j, j->how.rows, COLUMNS, 9, &matrix));
    WB_TRY(wb_model_add(*base, wb_cstr(MATRIX), matrix, j->err));
    WB_TRY(open_model(j, "m.gguf", &tuned));
    wb_combine_options how = {"ties", .base = *base, .density = &(double){0.5}, .run = j->how.run};
    wb_model **trimmed = model_slot(j);
    WB_TRY(wb_combine(&tuned, 1, &how, trimmed, j->err));
    how.method = "dare_linear";
    wb_model **drawn = model_slot(j);
    WB_TRY(wb_combine((const wb_model *const *)trimmed, 1, &how, drawn, j->err));
    return write_model(j, *drawn, "combined.safetensors", (wb_write_options){0});
}

static wb_status discard(job *j) {
    WB_TRY(wb_lineage_rollback("m.hk", generation(0), true, &j->how.run, &j->report, j->err));
    WB_TRY(finish_edit(j, ""));
    return expect_matrix(j, "m.hk", "f32", 0);
}

static wb_status from_pytorch(job *j) {
    WB_TRY(convert(j, FIXTURES "checkpoint.pt", "torch.hk", (wb_write_options){0}));
    return expect_sound(j, FIXTURES "checkpoint.pt", "torch.hk");
}

/* A tensor whose every byte is 0x30, which is a small number in any type. */
static wb_status add_filled(job *j, wb_model *model, const char *name, const char *type, int ndim,
                            const uint64_t *shape) {
    size_t size = wb_encoding_describe(encoding(type)).block_bytes;
    for (int axis = 0; axis < ndim; axis++)
        size *= shape[axis];
    void *bytes = malloc(size);
    if (!bytes)
        return wb_fail_memory(j->err);
    memset(bytes, 0x30, size);
    wb_tensor **slot = tensor_slot(j);
    WB_TRY(wb_tensor_wrap((wb_memory){bytes, size, free, bytes}, encoding(type), ndim, shape, slot,
                          j->err));
    return wb_model_add(model, wb_cstr(name), *slot, j->err);
}

static wb_status save_quantized(job *j) {
    wb_model **model = model_slot(j);
    WB_TRY(wb_model_new(NULL, model, j->err));
    WB_TRY(set_text(j, *model, WB_FILES, "config.json", WB_TYPE_BYTES,
                    "{\"quantization_config\": {\"quant_method\": \"gptq\"}}"));
    WB_TRY(add_filled(j, *model, "a.qweight", "int32", 2, (uint64_t[]){8, 32}));
    WB_TRY(add_filled(j, *model, "a.qzeros", "int32", 2, (uint64_t[]){2, 4}));
    WB_TRY(add_filled(j, *model, "a.scales", "f16", 2, (uint64_t[]){2, 32}));
    WB_TRY(add_filled(j, *model, "b.weight", "uint8", 2, (uint64_t[]){2, 32}));
    WB_TRY(add_filled(j, *model, "b.weight_scale", "fp8_e4m3", 2, (uint64_t[]){2, 4}));
    WB_TRY(add_filled(j, *model, "b.weight_scale_2", "f32", 0, NULL));
    WB_TRY(add_filled(j, *model, "c_blocks", "uint8", 4, (uint64_t[]){2, 3, 1, 16}));
    WB_TRY(add_filled(j, *model, "c_scales", "uint8", 3, (uint64_t[]){2, 3, 1}));
    return write_model(j, *model, "quantized.hk", (wb_write_options){0});
}

/* The choice for a weight's codes is the weight's, and those for its scales count for nothing. */
static wb_status unpack(job *j) {
    const char *choices[8] = {"f16", WB_SKIP, "bf16", NULL, WB_SKIP};
    const wb_model *written;
    WB_TRY(convert(j, "quantized.hk", "unpacked.gguf", (wb_write_options){.choices = choices}));
    WB_TRY(open_model(j, "unpacked.gguf", &written));
    CHECK(wb_model_count(written) == 4 && wb_model_find(written, wb_cstr("b.scale")));
    CHECK(wb_tensor_describe(wb_model_find(written, wb_cstr("a.weight"))).encoding ==
          encoding("f16"));
    return WB_OK;
}

/* The first operation unpacks the model, so the second must find its weight. */
static wb_status adapt_quantized(job *j) {
    const wb_tensor *a, *b;
    WB_TRY(random_matrix(j, RANK, 64, 3, &a));
    WB_TRY(random_matrix(j, 32, RANK, 4, &b));
    wb_op ops[] = {{.kind = WB_OP_COPY, .target = wb_cstr("twin"), .source = wb_cstr("b.weight")},
                   wb_op_lora(wb_cstr("a.weight"), a, b, NULL, false)};
    wb_append_options options = {.run = j->how.run};
    return wb_lineage_append("quantized.hk", ops, WB_COUNT(ops), &options, NULL, NULL, j->err);
}

/* ---- The list ------------------------------------------------------------------------------- */

#define NAMED(function) \
    { #function, function }

static const struct {
    const char *name;
    wb_status (*run)(job *j);
} scenarios[] = {
    NAMED(save),           NAMED(to_gguf),         NAMED(to_p64),         NAMED(to_ternary),
    NAMED(to_safetensors), NAMED(onto_itself),     NAMED(to_packed),      NAMED(to_folder),
    NAMED(folder_to_p64),  NAMED(to_hk_shards),    NAMED(to_gguf_shards), NAMED(spool),
    NAMED(save_inputs),    NAMED(to_size),         NAMED(set_metadata),   NAMED(seal),
    NAMED(measure),        NAMED(views),           NAMED(sparsify),       NAMED(calibrate),
    NAMED(append_adapter), NAMED(append_model),    NAMED(append_bytes),   NAMED(inspect_history),
    NAMED(merge),          NAMED(merge_views),     NAMED(carry_history),  NAMED(roll_back),
    NAMED(drop),           NAMED(damage),          NAMED(repair),         NAMED(combine_adapters),
    NAMED(combine_models), NAMED(discard),         NAMED(from_pytorch),   NAMED(save_quantized),
    NAMED(unpack),         NAMED(adapt_quantized),
};

const char *scenario_name(size_t index) {
    return index < WB_COUNT(scenarios) ? scenarios[index].name : NULL;
}

wb_status scenario_run(size_t index, setting how, uint32_t *digest, wb_error *err) {
    job j = {.how = how, .err = err};
    wb_status status = scenarios[index].run(&j);
    wb_spool_free(j.spool);
    wb_log_free(j.log);
    wb_report_free(j.report);
    for (size_t i = 0; i < MOST_HELD; i++) {
        wb_model_release(j.models[i]);
        wb_tensor_release(j.tensors[i]);
    }
    *digest = j.digest;
    return status;
}

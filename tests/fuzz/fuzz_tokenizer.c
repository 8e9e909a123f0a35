/* Tokenizers, both ways. The input is a GGUF, or a run of files as next_file reads them. */
#include "fuzz.h"

#include "arch/tokenizer/keys.h"
#include "base/text.h"
#include "model/report.h"

static const char gemma4[] = "{\"model\": \"gemma4\", \"visible\": [\"<|tool>\"]}";

typedef wb_status conversion(const wb_tokenizer_request *request, wb_model *to, wb_error *err);

/* The result starts like `like`. NULL if it is refused. */
static wb_model *convert(conversion *run, wb_tokenizer_request request, const wb_model *like) {
    wb_model *to;
    wb_error err;
    REQUIRE(!wb_model_new(like, &to, &err) && !wb_report_new(&request.report, &err));
    bool converted = succeeded(run(&request, to, &err), &err);
    consume_report(request.report);
    if (converted) {
        explore_model(to);
        return to;
    }
    wb_model_release(to);
    return NULL;
}

static void lay_over(const wb_model *base, const wb_model *newer, uint64_t rows) {
    wb_report *report;
    wb_model *out;
    wb_error err;
    REQUIRE(!wb_report_new(&report, &err));
    if (succeeded(wb_model_with_tokenizer(base, newer, rows, report, &out, &err), &err)) {
        explore_model(out);
        wb_model_release(out);
    }
    consume_report(report);
}

/* A tokenizer.json that was written must be JSON. */
static void explore_keys(wb_tokenizer_request request) {
    wb_model *files = convert(wb_tokenizer_to_files, request, request.from);
    const wb_value *json =
        files ? wb_model_lookup(files, WB_FILES, wb_cstr("tokenizer.json")) : NULL;
    wb_model_release(convert(wb_tokenizer_refresh_keys, request, request.from));
    if (json) {
        wb_arena arena = {0};
        const wb_json *root;
        wb_error err;
        REQUIRE(!wb_json_load(json->data, &arena, &root, &err));
        wb_arena_free(&arena);
        lay_over(files, request.from, request.rows);
        lay_over(request.from, files, request.rows);
    }
    wb_model_release(files);
}

/* Keys that nobody has edited leave the files as they are. */
static void require_same_files(const wb_model *a, const wb_model *b) {
    wb_str name;
    REQUIRE(wb_model_entry_count(a, WB_FILES) == wb_model_entry_count(b, WB_FILES));
    for (size_t i = 0; i < wb_model_entry_count(a, WB_FILES); i++) {
        const wb_value *file = wb_model_entry(a, WB_FILES, i, &name);
        REQUIRE(wb_same_value(file, wb_model_lookup(b, WB_FILES, name)));
    }
}

static void explore_edits(wb_tokenizer_request request, wb_model *both) {
    wb_value id = wb_value_from_int(WB_TYPE_U32, 2), yes = wb_value_from_int(WB_TYPE_BOOL, true);
    wb_value text = wb_value_from_text(WB_TYPE_STRING, wb_cstr("edited"));
    wb_error err;
    request.from = both;
    wb_model *files = convert(wb_tokenizer_update_files, request, both);
    if (files)
        require_same_files(both, files);
    wb_model_release(files);
    REQUIRE(!wb_model_set(both, WB_METADATA, wb_cstr(WB_GGML "eos_token_id"), &id, &err));
    REQUIRE(!wb_model_set(both, WB_METADATA, wb_cstr(WB_GGML "add_eos_token"), &yes, &err));
    REQUIRE(!wb_model_set(both, WB_METADATA, wb_cstr("tokenizer.chat_template.x"), &text, &err));
    wb_model_release(convert(wb_tokenizer_update_files, request, both));
}

static void explore_files(wb_tokenizer_request request) {
    const wb_model *files = request.from;
    wb_model *keys = convert(wb_tokenizer_to_keys, request, NULL);
    lay_over(files, files, request.rows);
    if (!keys)
        return;
    accepted_inputs += wb_token_count(keys) > 0;
    wb_model *both = convert(wb_tokenizer_to_keys, request, files);
    REQUIRE(both);
    explore_edits(request, both);
    request.from = keys;
    explore_keys(request);
    wb_model_release(both);
    wb_model_release(keys);
}

static wb_model *model_of_files(wb_str rest) {
    wb_model *model;
    wb_error err;
    wb_str name, bytes;
    REQUIRE(!wb_model_new(NULL, &model, &err));
    while (next_file(&rest, &name, &bytes)) {
        wb_value file = wb_value_from_text(WB_TYPE_BYTES, bytes);
        succeeded(wb_model_set(model, WB_FILES, name, &file, &err), &err);
    }
    return model;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    wb_str input = {(const char *)data, size};
    wb_tokenizer_request request = {.rows = size % 2 ? 12 : 0};
    wb_arena arena = {0};
    wb_model *model = NULL;
    wb_error err;
    if (size % 3 == 0)
        REQUIRE(!wb_json_parse(wb_cstr(gemma4), &arena, &request.options, &err));
    if (!wb_str_starts_with(input, "GGUF")) {
        request.from = model = model_of_files(input);
        explore_files(request);
    } else if (succeeded(wb_open(input_file(data, size), NULL, &model, &err), &err)) {
        request.from = model;
        explore_keys(request);
    }
    wb_model_release(model);
    wb_arena_free(&arena);
    return 0;
}

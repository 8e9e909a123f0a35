/* Does to a file what its users would, within bounds: a few bytes may stand for a huge tensor. */
#include "fuzz.h"

#include "arch/unpack/bundles.h"
#include "base/bytes.h"

enum { SAMPLE = 600, SMALL_TENSOR = 1 << 13, SMALL_MODEL = 1 << 16, SMALL_FILE = 1 << 19 };

const wb_run one_thread = {.threads = 1};

static void walk_value(wb_value value) {
    wb_value item;
    int64_t whole;
    double real;
    REQUIRE(wb_type_name(value.type));
    REQUIRE(!wb_value_to_int(&value, &whole) || wb_value_to_float(&value, &real));
    if (value.type != WB_TYPE_ARRAY) {
        touch(value.data);
        return;
    }
    uint64_t promised = value.count, found = 0;
    for (; wb_value_next(&value, &item); found++)
        walk_value(item);
    REQUIRE(found == promised);
}

static void walk_table(const wb_model *model, wb_table table) {
    for (size_t i = 0; i < wb_model_entry_count(model, table); i++) {
        wb_str key;
        const wb_value *value = wb_model_entry(model, table, i, &key);
        REQUIRE(wb_model_lookup(model, table, key) == value);
        walk_value(*value);
    }
}

static const wb_encoding *encoding_named(const char *name) {
    const wb_encoding *encoding;
    wb_error err;
    REQUIRE(wb_encoding_find(name, &encoding, &err) == WB_OK);
    return encoding;
}

/* NULL if the range cannot be read. The allocation is exact, so that an overrun shows. */
static float *decode(const wb_tensor *tensor, uint64_t first, uint64_t count) {
    static const wb_encoding *f32;
    f32 = f32 ? f32 : encoding_named("f32");
    float *values = malloc(count * sizeof *values);
    wb_error err;
    if (succeeded(wb_tensor_read(tensor, first, count, f32, values, &one_thread, &err), &err))
        return values;
    free(values);
    return NULL;
}

/* The end of the tensor, and then a range inside that, which must hold the same values. */
static void decode_sample(const wb_tensor *tensor, uint64_t size) {
    uint64_t count = wb_min(size, SAMPLE), lead = count / 3, inner = count / 2;
    float *whole = decode(tensor, size - count, count);
    float *part = whole ? decode(tensor, size - count + lead, inner) : NULL;
    for (uint64_t i = 0; part && i < inner; i++)
        REQUIRE(part[i] == whole[lead + i] ||
                (part[i] != part[i] && whole[lead + i] != whole[lead + i]));
    free(whole);
    free(part);
}

static void read_stream(const wb_tensor *tensor, wb_stream stream) {
    uint64_t size = wb_tensor_stream_size(tensor, stream), count = wb_min(size, 32);
    char bytes[32];
    wb_error err;
    if (size)
        succeeded(
            wb_tensor_read_bytes(tensor, stream, size - count, count, bytes, &one_thread, &err),
            &err);
}

static void measure(const wb_tensor *tensor, uint64_t size) {
    uint64_t bins[2];
    wb_stats stats;
    wb_error err;
    if (succeeded(wb_tensor_stats(tensor, bins, 2, &one_thread, &stats, &err), &err))
        REQUIRE(stats.count == size && bins[0] + bins[1] + stats.nans + stats.infs == size);
    wb_outlier outliers[2];
    if (succeeded(wb_tensor_outliers(tensor, 2, &one_thread, outliers, &err), &err) && size >= 2)
        REQUIRE(!(outliers[0].sigmas < outliers[1].sigmas));
}

void explore_tensor(const wb_tensor *tensor) {
    wb_tensor_info info = wb_tensor_describe(tensor);
    touch(wb_cstr(info.layout));
    decode_sample(tensor, info.size);
    if (info.size <= SAMPLE)
        measure(tensor, info.size);
    else
        free(decode(tensor, 0, wb_min(info.size, SMALL_TENSOR)));
    for (wb_stream stream = WB_STREAM_DATA; stream <= WB_STREAM_RESIDUAL; stream++)
        read_stream(tensor, stream);
}

bool explore_model(const wb_model *model) {
    uint64_t elements = 0;
    for (wb_table table = WB_METADATA; table <= WB_FILES; table++)
        walk_table(model, table);
    for (size_t i = 0; i < wb_model_count(model); i++) {
        const wb_tensor *tensor = wb_model_tensor(model, i);
        wb_tensor_info info = wb_tensor_describe(tensor);
        REQUIRE(wb_model_find(model, info.name) == tensor);
        if (elements <= SMALL_MODEL)
            explore_tensor(tensor);
        elements += wb_min(wb_max(info.size, info.nbytes), SMALL_MODEL) + 1;
    }
    return elements <= SMALL_MODEL;
}

void verify_file(const char *path, const char *source) {
    wb_verify_options options = {.source = source, .strict = true, .run = one_thread};
    wb_report *report;
    wb_error err;
    if (succeeded(wb_verify(path, &options, &report, &err), &err))
        consume_report(report);
}

static bool write_if_small(const wb_model *model, const char *path, wb_write_options options) {
    options.discard_history = options.dry_run = true;
    options.run = one_thread;
    wb_report *report;
    wb_error err;
    if (!succeeded(wb_write(model, path, &options, &report, &err), &err))
        return false;
    options.dry_run = wb_report_size(report) > SMALL_FILE;
    consume_report(report);
    return !options.dry_run && succeeded(wb_write(model, path, &options, NULL, &err), &err);
}

/* A write may make one tensor of a packed weight's several, or give a weight a .scale. */
static bool is_packed(const wb_model *model) {
    bool packed = false;
    wb_error err;
    return succeeded(wb_model_is_packed(model, &packed, &err), &err) && packed;
}

void rewrite_model(const wb_model *model, size_t choice) {
    static const wb_write_options outputs[] = {
        {.format = "hk"},
        {.format = "hk", .encoding = "dq4", .seal = true},
        {.format = "gguf"},
        {.format = "gguf", .encoding = "q4_k_m"},
        {.format = "p64", .page_size = 256},
        {.format = "p64", .page_size = 256, .revision = 2},
        {.format = "safetensors", .encoding = "bf16"},
    };
    const char *path = scratch_path(SCRATCH_OUTPUT);
    wb_model *written;
    wb_error err;
    if (!write_if_small(model, path, outputs[choice % WB_COUNT(outputs)]))
        return;
    if (wb_open(path, &(wb_open_options){.no_mmap = true}, &written, &err)) {
        fprintf(stderr, "a file that was just written does not open: %s\n", err.message);
        abort();
    }
    REQUIRE(wb_model_count(written) == wb_model_count(model) || is_packed(model) ||
            is_packed(written));
    wb_model_release(written);
    remove(path);
}

bool explore_path(const char *path, const char *source, size_t choice) {
    /* AddressSanitizer knows where a copy ends, and not where a mapped file does. */
    wb_open_options options = {.verify = WB_VERIFY_ALWAYS, .no_mmap = true, .run = one_thread};
    wb_model *model;
    wb_error err;
    if (!succeeded(wb_open(path, &options, &model, &err), &err))
        return false;
    if (explore_model(model)) {
        verify_file(path, source);
        rewrite_model(model, choice);
    }
    wb_model_release(model);
    return true;
}

void explore_file(const wb_format *format, const uint8_t *data, size_t size) {
    if (!format->recognises((wb_str){(const char *)data, wb_min(size, WB_HEAD_SIZE)}))
        return;
    const char *path = input_file(data, size);
    accepted_inputs += explore_path(path, size % 2 ? path : NULL, size);
}

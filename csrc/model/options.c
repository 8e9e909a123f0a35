/* The options of open and write that are plain values. The bindings and the command line walk these
 * tables, so a new option is a field, a row here, and its use. */
#include "model/options.h"

#include <inttypes.h>

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/text.h"

/* How a value is kept, where that is not as it was given. */
typedef enum storage { AS_GIVEN, INVERTED, VERIFY_MODE } storage;

typedef struct row {
    wb_option option;
    size_t offset, width;
    storage storage;
} row;

#define FIELD(type, field) offsetof(type, field), sizeof(((type *)0)->field)
#define WRITE(field) FIELD(wb_write_options, field), AS_GIVEN
#define OPEN(field) FIELD(wb_open_options, field)

/* clang-format off */
static const row write_rows[] = {
    {{"format", WB_OPTION_TEXT, NULL, NULL,
      "hk, p64, gguf, safetensors or folder (default: by the extension)"}, WRITE(format)},
    {{"names", WB_OPTION_TEXT, "auto keep gguf hf", NULL,
      "the tensors' names; auto is gguf for a GGUF, hf for a folder, and else keep"}, WRITE(names)},
    {{"architecture", WB_OPTION_PATH, NULL, NULL,
      "the JSON description of a family that is not built in"}, WRITE(architecture)},
    {{"pre_tokenizer", WB_OPTION_TEXT, NULL, NULL,
      "llama.cpp's name for how the tokenizer splits text, if unknown"}, WRITE(pre_tokenizer)},
    {{"mix", WB_OPTION_TEXT, NULL, NULL,
      "llama-quantize's type for each tensor, by any of its names, such as q4_k_m"}, WRITE(mix)},
    {{"size", WB_OPTION_SIZE, NULL, "gguf",
      "the types that lose least in a file of at most this size, such as 4GB"}, WRITE(size)},
    {{"imatrix", WB_OPTION_PATH, NULL, NULL,
      "an importance matrix or a calibration, to fit the weights to their inputs"}, WRITE(imatrix)},
    {{"max_shard_size", WB_OPTION_SIZE, NULL, "hk gguf safetensors",
      "split into shards, such as 5GB or 512MiB"}, WRITE(max_shard_size)},
    {{"overwrite", WB_OPTION_FLAG, NULL, NULL,
      "write into a folder that is not empty"}, WRITE(overwrite)},
    {{"discard_history", WB_OPTION_FLAG, NULL, NULL,
      "replace an HK file although its history would be lost"}, WRITE(discard_history)},
    {{"dry_run", WB_OPTION_FLAG, NULL, NULL,
      "show what would be written, tensor by tensor, and write nothing"}, WRITE(dry_run)},
    {{"rounding", WB_OPTION_TEXT, "nearest stochastic", NULL,
      "stochastic keeps a light update on average in f16, bf16 and fp8"}, WRITE(rounding)},
    {{"residual", WB_OPTION_FLAG, NULL, NULL,
      "keep a residual beside HK's dq tensors"}, WRITE(residual)},
    {{"prune", WB_OPTION_FLAG, NULL, NULL,
      "zero what HK's 2:4 encoding cannot hold"}, WRITE(prune)},
    {{"alignment", WB_OPTION_COUNT, NULL, "hk gguf",
      "the tensors' alignment in bytes"}, WRITE(alignment)},
    {{"seal", WB_OPTION_FLAG, NULL, "hk",
      "store the SHA-256 of the whole file"}, WRITE(seal)},
    {{"page_size", WB_OPTION_COUNT, NULL, "p64",
      "the page size in bytes"}, WRITE(page_size)},
    {{"revision", WB_OPTION_COUNT, NULL, "p64",
      "1 follows the specification, 2 its makers' tools"}, WRITE(revision)},
    {{"ffn", WB_OPTION_TEXT, NULL, "p64",
      "ternary or q4_0, for the feed-forward projections"}, WRITE(ffn)},
    {{"layout", WB_OPTION_TEXT, NULL, "p64",
      "q4_k_soa, to store q4_k as separate arrays"}, WRITE(layout)},
};

static const row open_rows[] = {
    {{"verify", WB_OPTION_FLAG, NULL, NULL,
      "check each tensor's checksum when it is first read"}, OPEN(verify), VERIFY_MODE},
    {{"mmap", WB_OPTION_FLAG, NULL, NULL,
      "map the file, instead of reading it into memory"}, OPEN(no_mmap), INVERTED},
    {{"names", WB_OPTION_TEXT, "keep gguf hf", NULL,
      "show the tensors under llama.cpp's names, or those of transformers"}, OPEN(names), AS_GIVEN},
    {{"architecture", WB_OPTION_PATH, NULL, NULL,
      "the JSON description of a family that is not built in"}, OPEN(architecture), AS_GIVEN},
    {{"unpack", WB_OPTION_FLAG, NULL, NULL,
      "take each packed weight, such as FP8 or GPTQ, as one tensor"}, OPEN(unpack), AS_GIVEN},
};
/* clang-format on */

const wb_option *wb_option_at(wb_option_table table, size_t index) {
    if (table == WB_WRITE_OPTIONS)
        return index < WB_COUNT(write_rows) ? &write_rows[index].option : NULL;
    return index < WB_COUNT(open_rows) ? &open_rows[index].option : NULL;
}

static bool is_listed(const char *word, const char *list) {
    for (size_t length; *list; list += length + (list[length] == ' ')) {
        length = strcspn(list, " ");
        if (wb_str_is((wb_str){list, length}, word))
            return true;
    }
    return false;
}

/* ---- Sizes as text -------------------------------------------------------------------------- */

static bool accept(const char **text, char lower_case) {
    bool found = (**text | 0x20) == lower_case;
    *text += found;
    return found;
}

static uint64_t accept_unit(const char **text) {
    int power = 0;
    for (int i = 0; i < 4 && !power; i++)
        power = accept(text, "kmgt"[i]) ? i + 1 : 0;
    uint64_t base = power && accept(text, 'i') ? 1024 : 1000, unit = 1;
    accept(text, 'b');
    while (power--)
        unit *= base;
    return unit;
}

static wb_str accept_run(const char **text, const char *characters) {
    wb_str run = {*text, strspn(*text, characters)};
    *text += run.size;
    return run;
}

/* Exactly, so that "1.1GB" is 1,100,000,000. */
static bool parse_size(const char *text, uint64_t *out) {
    accept_run(&text, " \t\n");
    wb_str whole = accept_run(&text, "0123456789"), decimals = {0};
    if (*text == '.') {
        text++;
        decimals = accept_run(&text, "0123456789");
    }
    accept_run(&text, " \t\n");
    uint64_t unit = accept_unit(&text), part = 0;
    accept_run(&text, " \t\n");
    for (size_t i = decimals.size; i-- > 0;)
        part = (part + unit * (uint64_t)(decimals.data[i] - '0')) / 10;
    return !*text && wb_str_to_u64(whole, out) && wb_mul(*out, unit, out) &&
           wb_add(*out, part, out);
}

/* ---- Setting -------------------------------------------------------------------------------- */

wb_status wb_option_set_number(const wb_option *option, void *options, uint64_t number,
                               wb_error *err) {
    const row *self = (const row *)option;
    if (option->type == WB_OPTION_TEXT || option->type == WB_OPTION_PATH)
        return wb_fail(err, WB_ERR_ARGUMENT, "%s takes text, not a number", option->name);
    if (option->type == WB_OPTION_FLAG)
        number = number != 0;
    if (self->storage == INVERTED)
        number = !number;
    if (self->storage == VERIFY_MODE)
        number = number ? WB_VERIFY_ALWAYS : WB_VERIFY_NEVER;
    if (self->width < sizeof number && number > UINT32_MAX)
        return wb_fail(err, WB_ERR_ARGUMENT, "%" PRIu64 " is too large for %s", number,
                       option->name);
    memcpy((char *)options + self->offset, &number, self->width);
    return WB_OK;
}

wb_status wb_option_set_text(const wb_option *option, void *options, const char *text,
                             wb_error *err) {
    uint64_t size;
    if (option->type == WB_OPTION_FLAG || option->type == WB_OPTION_COUNT)
        return wb_fail(err, WB_ERR_ARGUMENT, "%s takes no text", option->name);
    if (option->type != WB_OPTION_SIZE) {
        memcpy((char *)options + ((const row *)option)->offset, (void *)&text, sizeof text);
        return WB_OK;
    }
    if (!parse_size(text, &size) || size == 0)
        return wb_fail_hint(
            err, WB_ERR_ARGUMENT, WB_HINT(option->name, "5GB"),
            "'%.64s' is not a positive size: give bytes, or a unit such as MiB or GB, as in", text);
    return wb_option_set_number(option, options, size, err);
}

/* ---- Checking ------------------------------------------------------------------------------- */

static wb_status fail_format(const wb_option *option, const char *format, wb_error *err) {
    wb_buffer takers = {0};
    const char *last_space = strrchr(option->formats, ' ');
    for (const char *at = option->formats; *at; at++)
        if (*at == ' ')
            wb_buffer_put_str(&takers, wb_cstr(at == last_space ? " or " : ", "));
        else
            wb_buffer_put(&takers, at, 1);
    wb_error_set(err, WB_ERR_ARGUMENT, "the output is %s, and only %.*s takes", format,
                 WB_SHOW(wb_buffer_str(&takers)));
    wb_error_hint(err, WB_HINT(option->name, NULL));
    wb_buffer_free(&takers);
    return WB_ERR_ARGUMENT;
}

static wb_status check(const row *self, const char *field, const char *format, wb_error *err) {
    const wb_option *option = &self->option;
    uint64_t bits = 0;
    memcpy(&bits, field, self->width);
    if (!bits)
        return WB_OK;
    /* An option that the format would ignore is more likely a mistake than a wish. */
    if (format && option->formats && !is_listed(format, option->formats))
        return fail_format(option, format, err);
    if (!option->choices)
        return WB_OK;
    const char *text;
    memcpy((void *)&text, field, sizeof text);
    if (is_listed(text, option->choices))
        return WB_OK;
    return wb_fail(err, WB_ERR_ARGUMENT, "%s must be one of these, not '%.64s': %s", option->name,
                   text, option->choices);
}

wb_status wb_options_check(wb_option_table table, const void *options, const char *format,
                           wb_error *err) {
    const wb_option *option;
    for (size_t i = 0; (option = wb_option_at(table, i)); i++) {
        const row *self = (const row *)option;
        WB_TRY(check(self, (const char *)options + self->offset, format, err));
    }
    return WB_OK;
}

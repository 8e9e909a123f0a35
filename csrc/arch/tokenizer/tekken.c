/* Mistral's tekken.json: special tokens, then strings of bytes in the order of their merging. */
#include "arch/tokenizer/reader.h"

#include "base/base64.h"
#include "base/text.h"

/* What the first special tokens are in a file that does not list them. */
static const char *const usual_specials[] = {"<unk>",
                                             "<s>",
                                             "</s>",
                                             "[INST]",
                                             "[/INST]",
                                             "[AVAILABLE_TOOLS]",
                                             "[/AVAILABLE_TOOLS]",
                                             "[TOOL_RESULTS]",
                                             "[/TOOL_RESULTS]",
                                             "[TOOL_CALLS]",
                                             "[IMG]",
                                             "<pad>",
                                             "[IMG_BREAK]",
                                             "[IMG_END]",
                                             "[PREFIX]",
                                             "[MIDDLE]",
                                             "[SUFFIX]",
                                             "[SYSTEM_PROMPT]",
                                             "[/SYSTEM_PROMPT]",
                                             "[TOOL_CONTENT]"};

enum { MOST_SPECIALS = 1 << 16 };

/* Byte-level BPE writes a printable byte as itself, and the others from U+0100 on, in order. */
static uint32_t character_for(uint8_t byte) {
    if (byte <= 0x20)
        return 0x100 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 0x121 + byte - 0x7F;
    return byte == 0xAD ? 0x143 : byte;
}

static wb_str spell_bytes(wb_reading *reading, wb_str bytes) {
    char *text = wb_arena_alloc(&reading->arena, bytes.size + 2, 2);
    size_t size = 0;
    for (size_t i = 0; text && i < bytes.size; i++)
        size += wb_utf8_encode(character_for((uint8_t)bytes.data[i]), text + size);
    return (wb_str){text ? text : "", size};
}

static void list_special(wb_tokenizer_reader *reader, wb_str text) {
    wb_list_token(reader, wb_listed_count(reader), (wb_token){text, 0, .type = WB_TOKEN_CONTROL});
}

static void list_specials(wb_tokenizer_reader *reader, wb_fields file, wb_fields config) {
    const char *key = "default_num_special_tokens";
    const wb_json *listed = wb_field_list(file, "special_tokens", WB_JSON_OBJECT);
    size_t count = wb_field_index(config, key, listed->count);
    if (count > MOST_SPECIALS || count < listed->count)
        wb_field_wrong(config, key, "from the number of special tokens up to 65536");
    WB_JSON_EACH(item, listed) {
        wb_fields entry = wb_fields_item(file, "special_tokens", item);
        if (wb_field_index(entry, "rank", WB_REQUIRED) != wb_listed_count(reader))
            wb_field_wrong(entry, "rank", "its place in the list");
        list_special(reader, wb_field_text(entry, "token_str", NULL));
    }
    for (size_t id = listed->count; id < count && wb_reading_ok(reader->reading); id++) {
        bool is_usual = !listed->count && id < WB_COUNT(usual_specials);
        const char *text = is_usual ? usual_specials[id]
                                    : wb_arena_printf(&reader->reading->arena, "<SPECIAL_%zu>", id);
        list_special(reader, wb_cstr(text ? text : ""));
    }
}

typedef struct strings {
    wb_tokenizer_reader *reader;
    wb_buffer list, bytes; /* of wb_str, and one of them decoded */
} strings;

static void take_string(void *user, size_t which, const wb_json *entry) {
    (void)which;
    strings *found = user;
    const wb_json *text = wb_json_get(entry, "token_bytes");
    if (wb_json_is(text, WB_JSON_STRING))
        wb_buffer_put(&found->list, &text->text, sizeof(wb_str));
    else
        wb_reading_fail(found->reader->reading, WB_ERR_FORMAT,
                        "%s: each entry of 'vocab' must have a string 'token_bytes'",
                        found->reader->where);
}

/* The file lists more strings than the model uses. */
static void list_strings(strings *found, size_t size) {
    wb_tokenizer_reader *reader = found->reader;
    const wb_str *texts = (const wb_str *)found->list.data;
    for (size_t i = 0; i < found->list.size / sizeof *texts && wb_listed_count(reader) < size;
         i++) {
        size_t id = wb_listed_count(reader);
        found->bytes.size = 0;
        if (!wb_base64_decode(&found->bytes, texts[i]))
            wb_reading_fail(reader->reading, WB_ERR_FORMAT, "%s: the token '%.*s' is not base64",
                            reader->where, WB_SHOW(texts[i]));
        wb_str text = spell_bytes(reader->reading, wb_buffer_str(&found->bytes));
        wb_list_token(reader, id, (wb_token){text, -(float)id, .type = WB_TOKEN_NORMAL});
    }
    reader->reading->arena.failed |= found->list.failed || found->bytes.failed;
}

static void keep_merge(void *user, wb_str left, wb_str right) {
    wb_tokenizer_reader *reader = user;
    wb_put_merge(&reader->merges, left, right);
    reader->vocabulary.merges.count++;
}

void wb_read_tekken(wb_tokenizer_reader *reader) {
    strings found = {.reader = reader};
    wb_json_stream stream = {NULL, {"vocab"}, take_string, &found};
    wb_fields file =
        wb_fields_of_stream(reader->reading, reader->request->from, "tekken.json", &stream);
    wb_fields config = wb_fields_part(file, "config");
    reader->vocabulary.kind = WB_BYTE_LEVEL;
    reader->splitting.takes_whole = true;
    wb_splitting_add(&reader->splitting, wb_field_text(config, "pattern", NULL));
    wb_name_splitting(reader, wb_field(config, "pattern"));
    list_specials(reader, file, config);
    list_strings(&found, wb_field_count(config, "default_vocab_size", WB_MAX_TOKENS));
    wb_buffer_free(&found.list);
    wb_buffer_free(&found.bytes);
    wb_place_tokens(reader);
    wb_derive_merges(reader->reading, &reader->vocabulary, keep_merge, reader);
}

#include "arch/tokenizer/vocabulary.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

#define FILLER "[PAD%zu]"

const wb_kind_info wb_vocabulary_kinds[WB_VOCABULARY_KINDS] = {
    [WB_BYTE_LEVEL] = {"gpt2", .has_merges = true},
    [WB_SENTENCEPIECE] = {"llama", .has_scores = true, .marks_spaces = true},
    [WB_CHARACTER_BPE] = {"gemma4", .has_merges = true, .marks_spaces = true},
    [WB_WORDPIECE] = {.name = "bert"},
    [WB_UNIGRAM] = {"t5", .has_scores = true, .marks_spaces = true},
};

wb_str wb_reading_take(wb_reading *reading, wb_buffer *buffer) {
    wb_str copy = {wb_arena_copy(&reading->arena, wb_buffer_str(buffer)), buffer->size};
    reading->arena.failed |= buffer->failed;
    buffer->size = 0;
    return copy.data ? copy : wb_cstr("");
}

bool wb_vocabulary_reserve(wb_reading *reading, wb_vocabulary *vocabulary, size_t count) {
    if (count > WB_MAX_TOKENS)
        wb_reading_fail(reading, WB_ERR_UNSUPPORTED, "a vocabulary of %zu tokens is more than %d",
                        count, WB_MAX_TOKENS);
    if (!wb_reading_ok(reading))
        return false;
    size_t size = wb_max(count, 1) * sizeof(wb_token);
    vocabulary->tokens = wb_alloc(size);
    if (!vocabulary->tokens) {
        reading->arena.failed = true;
        return false;
    }
    memset(vocabulary->tokens, 0, size);
    vocabulary->count = count;
    return true;
}

void wb_vocabulary_free(wb_vocabulary *vocabulary) {
    free(vocabulary->tokens);
    wb_index_free(&vocabulary->ids);
    *vocabulary = (wb_vocabulary){0};
}

bool wb_vocabulary_index(wb_reading *reading, wb_vocabulary *vocabulary) {
    wb_index *ids = &vocabulary->ids;
    size_t higher;
    wb_index_clear(ids);
    if (wb_reading_ok(reading))
        reading->status = wb_index_reserve(ids, vocabulary->count, reading->err);
    for (size_t id = vocabulary->count; id-- && !reading->status;)
        reading->status = wb_index_add(ids, vocabulary->tokens[id].text, id, &higher, reading->err);
    return reading->status || ids->count == vocabulary->count;
}

wb_token wb_filler(wb_reading *reading, size_t id) {
    const char *text = wb_arena_printf(&reading->arena, FILLER, id);
    return (wb_token){wb_cstr(text ? text : ""), WB_NEVER_MERGED, .type = WB_TOKEN_UNUSED};
}

bool wb_is_filler(const wb_token *token, size_t id) {
    char text[32];
    if (token->type != WB_TOKEN_UNUSED)
        return false;
    snprintf(text, sizeof text, FILLER, id);
    return wb_str_is(token->text, text);
}

wb_str wb_next_string(wb_cursor *strings) {
    return wb_cursor_prefixed(strings, sizeof(uint64_t));
}

/* A SentencePiece model, which is a protocol buffer. */
#include "arch/tokenizer/reader.h"

#include "base/text.h"

enum { VARINT = 0, FIXED64 = 1, SIZED = 2, FIXED32 = 5 };

/* A tag is a field's number and its wire type. */
enum {
    MODEL_PIECE = 1 << 3 | SIZED,
    MODEL_TRAINER = 2 << 3 | SIZED,
    MODEL_NORMALIZER = 3 << 3 | SIZED,
    PIECE_TEXT = 1 << 3 | SIZED,
    PIECE_SCORE = 2 << 3 | FIXED32,
    PIECE_TYPE = 3 << 3 | VARINT,
    TRAINER_ALGORITHM = 3 << 3 | VARINT,
    NORMALIZER_CHARSMAP = 2 << 3 | SIZED,
    NORMALIZER_ADDS_SPACE = 3 << 3 | VARINT,
    NORMALIZER_COLLAPSES_SPACES = 4 << 3 | VARINT,
};

enum { UNIGRAM = 1, BPE = 2 };

typedef struct field {
    uint64_t tag, number;
    wb_str bytes;
} field;

typedef struct parser {
    wb_tokenizer_reader *reader;
    const char *fault;
    uint64_t algorithm;
    bool has_trainer, has_bytes;
} parser;

static uint64_t read_varint(parser *p, wb_cursor *cursor) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        uint8_t byte = wb_cursor_u8(cursor);
        value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return value;
    }
    p->fault = "a number is too long";
    return 0;
}

/* False at the message's end, and after a fault. */
static bool next_field(parser *p, wb_cursor *message, field *out) {
    if (p->fault || !wb_cursor_left(message))
        return false;
    *out = (field){.tag = read_varint(p, message)};
    unsigned wire = out->tag & 7;
    if (wire == VARINT)
        out->number = read_varint(p, message);
    else if (wire == SIZED)
        out->bytes = wb_cursor_take(message, read_varint(p, message));
    else if (wire == FIXED32 || wire == FIXED64)
        out->number = wb_cursor_uint(message, wire == FIXED32 ? 4 : 8);
    else
        p->fault = "a field has an unknown wire type";
    if (message->overrun)
        p->fault = "it is cut short";
    return !p->fault;
}

static void read_piece(parser *p, wb_cursor message) {
    wb_token token = {wb_cstr(""), 0, .type = WB_TOKEN_NORMAL};
    for (field f; next_field(p, &message, &f);) {
        if (f.tag == PIECE_TEXT)
            token.text = f.bytes;
        else if (f.tag == PIECE_SCORE)
            token.score = wb_load_f32(&f.number);
        else if (f.tag == PIECE_TYPE && (f.number == 0 || f.number > WB_TOKEN_BYTE))
            p->fault = "a piece has an unknown type";
        else if (f.tag == PIECE_TYPE)
            token.type = (wb_token_type)f.number;
    }
    p->has_bytes |= token.type == WB_TOKEN_BYTE;
    wb_list_token(p->reader, wb_listed_count(p->reader), token);
}

static void read_trainer(parser *p, wb_cursor message) {
    for (field f; next_field(p, &message, &f);) {
        p->has_trainer = true;
        if (f.tag == TRAINER_ALGORITHM)
            p->algorithm = f.number;
    }
}

static void read_normalizer(parser *p, wb_cursor message) {
    wb_vocabulary *vocabulary = &p->reader->vocabulary;
    for (field f; next_field(p, &message, &f);) {
        if (f.tag == NORMALIZER_CHARSMAP)
            vocabulary->charsmap = f.bytes;
        else if (f.tag == NORMALIZER_ADDS_SPACE)
            vocabulary->adds_space = f.number != 0;
        else if (f.tag == NORMALIZER_COLLAPSES_SPACES)
            vocabulary->collapses_spaces = f.number != 0;
    }
}

static void read_model(parser *p, wb_cursor message) {
    p->reader->vocabulary.adds_space = true;
    p->reader->vocabulary.collapses_spaces = true;
    for (field f; wb_reading_ok(p->reader->reading) && next_field(p, &message, &f);) {
        if (f.tag == MODEL_PIECE)
            read_piece(p, wb_cursor_over(f.bytes));
        else if (f.tag == MODEL_TRAINER)
            read_trainer(p, wb_cursor_over(f.bytes));
        else if (f.tag == MODEL_NORMALIZER)
            read_normalizer(p, wb_cursor_over(f.bytes));
    }
    if (!p->fault && (!p->has_trainer || !wb_listed_count(p->reader)))
        p->fault = "it lacks pieces, or their settings";
}

/* Only plain pieces count, since tokenizers give other texts to control tokens and to bytes. */
static bool has_token(const wb_tokenizer_reader *pieces, const wb_listed_token *wanted) {
    if (wanted->id >= wb_listed_count(pieces))
        return false;
    const wb_token *piece = &((const wb_listed_token *)pieces->listed.data)[wanted->id].token;
    return piece->type != WB_TOKEN_NORMAL || wb_str_equal(piece->text, wanted->token.text);
}

bool wb_sentencepiece_is_outgrown(const wb_tokenizer_reader *reader, wb_str bytes) {
    const wb_listed_token *listed = (const wb_listed_token *)reader->listed.data;
    wb_tokenizer_reader pieces = {.reading = reader->reading, .where = reader->where};
    parser p = {.reader = &pieces};
    size_t found = 0, count = wb_listed_count(reader);
    read_model(&p, wb_cursor_over(bytes));
    while (found < count && has_token(&pieces, &listed[found]))
        found++;
    wb_buffer_free(&pieces.listed);
    return !p.fault && found < count;
}

void wb_read_sentencepiece(wb_tokenizer_reader *reader, wb_str bytes) {
    wb_vocabulary *vocabulary = &reader->vocabulary;
    parser p = {.reader = reader, .algorithm = UNIGRAM};
    read_model(&p, wb_cursor_over(bytes));
    if (p.fault)
        wb_reading_fail(reader->reading, WB_ERR_FORMAT,
                        "%s is not a SentencePiece model (%s): download it again", reader->where,
                        p.fault);
    if (p.algorithm != UNIGRAM && (p.algorithm != BPE || !p.has_bytes))
        wb_refuse_tokenizer(reader, "it is neither Unigram nor BPE with byte fallback");
    vocabulary->kind = p.algorithm == UNIGRAM ? WB_UNIGRAM : WB_SENTENCEPIECE;
    vocabulary->adds_space =
        wb_field_flag(reader->settings, "add_prefix_space", vocabulary->adds_space);
    if (vocabulary->kind == WB_SENTENCEPIECE) {
        if (vocabulary->charsmap.size || vocabulary->collapses_spaces)
            wb_note_rewriting(reader);
        bool sparingly = reader->json.json ? wb_json_adds_space_sparingly(reader)
                                           : !wb_field_flag(reader->settings, "legacy", true);
        if (vocabulary->adds_space && sparingly)
            wb_note_spacing(reader);
    }
    wb_place_tokens(reader);
}

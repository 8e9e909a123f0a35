#include "arch/tokenizer/pre_tokenizers.h"

#include "arch/tokenizer/vocabulary.h"
#include "base/text.h"
#include "model/report.h"

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define DIGIT "\\p{N}"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define PUNCTUATION "[\\p{P}$+<=>^~|`]+" /* Unicode's, and the rest of ASCII's */
#define HAN_AND_HANGUL "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+"

#define GPT2 "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+|" SYMBOLS "|\\s+(?!\\S)|\\s+"
#define GPT4(number) CONTRACTION "|" LEAD "\\p{L}+|" number "|" SYMBOLS "[\\r\\n]*|" SPACES
#define QWEN35 \
    CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES
#define BY_CASE(ending, number)                                                                \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" number "|" SYMBOLS \
               "[\\r\\n/]*|" SPACES
#define DEEPSEEK_V3_WORD                                     \
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|" \
    "[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES
#define DEEPSEEK_CASED_WORD                                                                      \
    "\\s?[A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-"  \
    "\u02AF\u0370-\u0373\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1"   \
    "\u03A3-\u03F5\u03F7-\u0481\u048A-\u052F\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-"      \
    "\u13FD\u1C90-\u1CBA\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77\u1D79-\u1D9A\u1E00-\u1F15\u1F18" \
    "-\u1F1D\u1F20-\u1F45\u1F48-\u1F4D\u1F50-\u1F57\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D\u1F80-\u1FB4" \
    "\u1FB6-\u1FBC\u1FBE\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2" \
    "-\u1FF4\u1FF6-\u1FFC\u2102\u2107\u210A-\u2113\u2115\u2119-\u211D\u2124\u2126\u2128\u212A-"  \
    "\u212D\u212F-\u2134\u2139\u213C-\u213F\u2145-\u2149\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-"  \
    "\u2CE4\u2CEB-\u2CEE\u2CF2\u2CF3\uA640-\uA66D\uA680-\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-" \
    "\uA78E\uAB70-\uABBF\uFB00-\uFB06\uFB13-\uFB17\uFF21-\uFF3A\uFF41-\uFF5A\U00010400-"         \
    "\U0001044F\U000104B0-\U000104D3\U000104D8-\U000104FB\U00010C80-\U00010CB2\U00010CC0-"       \
    "\U00010CF2\U000118A0-\U000118DF\U0001E900-\U0001E943]+"

#define NAMES(...)          \
    (const char *const[]) { \
        __VA_ARGS__, NULL   \
    }

/* Where rows split alike, a tokenizer gets the name of the first. */
static const wb_pre_tokenizer rows[] = {
    {"gpt-2",
     NAMES("a.x-4.0", "exaone4", "gigachat", "granite-docling", "jais", "jina-de", "jina-es",
           "jina-v1-en", "jina-v2-code", "jina-v2-de", "jina-v2-es", "mellum", "modern-bert", "mpt",
           "olmo", "phi-2", "roberta-bpe", "trillion"),
     .patterns = {GPT2}},
    {"smollm",
     NAMES("codeshell", "command-r", "exaone", "mellum2", "minerva-7b", "refact", "starcoder"),
     .patterns = {DIGIT, GPT2}},
    {"qwen2",
     NAMES("deepseek-r1-qwen", "f2llmv2", "grok-2", "hunyuan", "kormo", "megrez", "solar-open",
           "stablelm2"),
     .patterns = {GPT4(DIGIT)}, .composes = true},
    {"qwen35", .patterns = {QWEN35}, .composes = true},
    {"llama-bpe",
     NAMES("falcon-h1", "falcon3", "jina-v5-nano", "lfm2", "llama-v3", "llama3", "midm-2.0"),
     .patterns = {GPT4(DIGIT "{1,3}")}, .takes_whole = true, .adds_bos = true},
    {"glm4", NAMES("glm5"), .patterns = {GPT4(DIGIT "{1,3}")}, .takes_whole = true},
    {"dbrx", NAMES("chatglm-bpe", "smaug-bpe"), .patterns = {GPT4(DIGIT "{1,3}")}},
    {"tekken", NAMES("pixtral"), .patterns = {BY_CASE("", DIGIT)}, .takes_whole = true,
     .adds_bos = true},
    {"gpt-4o", NAMES("kanana2", "llama4", "minimax-m2", "talkie"),
     .patterns = {BY_CASE(CONTRACTION "?", DIGIT "{1,3}")}},
    {"deepseek-llm",
     .patterns = {"[\\r\\n]", DEEPSEEK_CASED_WORD,
                  "\\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+", "\\s+$",
                  HAN_AND_HANGUL, DIGIT}},
    {"deepseek-coder",
     .patterns = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", HAN_AND_HANGUL, DIGIT}},
    {"deepseek-v3", NAMES("hunyuan-dense", "joyai-llm"),
     .patterns = {DIGIT "{1,3}", "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+", DEEPSEEK_V3_WORD}},
    {"falcon", .patterns = {PUNCTUATION, GPT2, DIGIT "+", "[0-9][0-9][0-9]"}, .late = 2},
};

/* llama.cpp's names for splittings that have no row. */
static const char *const other_names[] = {"afmoe",
                                          "bailingmoe",
                                          "bailingmoe2",
                                          "bloom",
                                          "chameleon",
                                          "cohere2moe",
                                          "default",
                                          "exaone-moe",
                                          "gemma4",
                                          "gpt3-finnish",
                                          "granite-embed-multi-311m",
                                          "granite-embed-multi-97m",
                                          "jais-2",
                                          "kimi-k2",
                                          "llada-moe",
                                          "minicpm5",
                                          "poro-chat",
                                          "sarvam-moe",
                                          "seed-coder",
                                          "superbpe",
                                          "tiny_aya",
                                          "viking",
                                          "whitespace",
                                          "youtu",
                                          NULL};

/* ---- By structure --------------------------------------------------------------------------- */

void wb_splitting_add(wb_splitting *splitting, wb_str pattern) {
    if (splitting->count < WB_MAX_SPLITS)
        splitting->patterns[splitting->count++] = pattern;
    else
        splitting->is_foreign = true;
}

/* Among the table's patterns, these are the ones that leave no character unmatched. */
static bool covers_all_text(wb_str pattern) {
    return wb_str_ends_with(pattern, "|\\s+") && wb_str_find(pattern, DIGIT) != SIZE_MAX;
}

/* The regex whose matches the step makes pieces of their own. Empty if it does something else. */
static wb_str pattern_of(wb_fields step, wb_str type) {
    if (wb_str_is(type, "Digits"))
        return wb_cstr(wb_field_flag(step, "individual_digits", false) ? DIGIT : DIGIT "+");
    wb_str behavior = wb_field_text(step, "behavior", "");
    if (wb_str_is(type, "Punctuation") && wb_str_is(behavior, "Contiguous"))
        return wb_cstr(PUNCTUATION);
    if (!wb_str_is(type, "Split"))
        return wb_cstr("");
    wb_str pattern = wb_field_text(wb_fields_part(step, "pattern"), "Regex", "");
    bool keeps_only_matches =
        wb_str_is(behavior, "Removed") && wb_field_flag(step, "invert", false);
    bool isolates =
        wb_str_is(behavior, "Isolated") || (keeps_only_matches && covers_all_text(pattern));
    return isolates ? pattern : wb_cstr("");
}

wb_splitting wb_splitting_of_steps(wb_fields stage, const wb_json *steps) {
    wb_splitting splitting = {0};
    bool has_bytes = false;
    WB_JSON_EACH(item, steps) {
        wb_fields step = stage;
        step.json = item;
        wb_str type = wb_field_text(step, "type", NULL);
        if (!wb_str_is(type, "ByteLevel")) {
            wb_splitting_add(&splitting, pattern_of(step, type));
            splitting.late += has_bytes;
            continue;
        }
        splitting.is_foreign |= has_bytes || wb_field_flag(step, "add_prefix_space", true);
        if (wb_field_flag(step, "use_regex", true))
            wb_splitting_add(&splitting, wb_cstr(GPT2));
        has_bytes = true;
    }
    return splitting;
}

/* A file may hold a line break itself where the table has its escape. */
static bool is_pattern(wb_str found, const char *known) {
    for (size_t i = 0; i < found.size; i++) {
        char c = found.data[i];
        const char *escape = c == '\n' ? "\\n" : "\\r";
        if ((c == '\n' || c == '\r') && strncmp(known, escape, 2) == 0)
            known += 2;
        else if (c && c == *known)
            known++;
        else
            return false;
    }
    return !*known;
}

static size_t pattern_count(const wb_pre_tokenizer *row) {
    size_t count = 0;
    while (count < WB_MAX_SPLITS && row->patterns[count])
        count++;
    return count;
}

static bool has_patterns(const wb_splitting *splitting, const wb_pre_tokenizer *row) {
    bool same = splitting->count == pattern_count(row) && splitting->late == row->late;
    for (size_t i = 0; same && i < splitting->count; i++)
        same = is_pattern(splitting->patterns[i], row->patterns[i]);
    return same;
}

const wb_pre_tokenizer *wb_recognise_splitting(const wb_splitting *splitting) {
    const wb_pre_tokenizer *near = NULL;
    for (size_t i = 0; i < WB_COUNT(rows) && !splitting->is_foreign; i++) {
        if (!has_patterns(splitting, &rows[i]))
            continue;
        if (rows[i].takes_whole == splitting->takes_whole)
            return &rows[i];
        near = near ? near : &rows[i];
    }
    return near;
}

const wb_pre_tokenizer *wb_pre_tokenizer_of_patterns(wb_reading *reading, const wb_model *keys) {
    wb_fields fields = wb_fields_of_metadata(reading, keys);
    wb_splitting splitting = {.takes_whole =
                                  wb_field_flag(fields, "tokenizer.ggml.ignore_merges", false)};
    WB_JSON_EACH(pattern, wb_field_list(fields, WB_HK_PATTERNS_KEY, WB_JSON_STRING)) {
        wb_splitting_add(&splitting, pattern->text);
    }
    return wb_recognise_splitting(&splitting);
}

bool wb_pre_tokenizers_split_alike(const wb_pre_tokenizer *a, const wb_pre_tokenizer *b) {
    wb_splitting splitting = {.late = a->late};
    for (size_t i = 0; i < pattern_count(a); i++)
        wb_splitting_add(&splitting, wb_cstr(a->patterns[i]));
    return has_patterns(&splitting, b);
}

void wb_refuse_splitting(wb_reading *reading, const char *where, const wb_json *found) {
    const char *names = wb_pre_tokenizer_names(reading), *shown = wb_reading_show(reading, found);
    if (wb_reading_ok(reading))
        reading->status = wb_fail_hint(
            reading->err, WB_ERR_UNSUPPORTED, WB_HINT("pre_tokenizer", NULL),
            "%s: the pre-tokenizer %s is none of %s, and a wrong one would make the model worse "
            "without an error: give llama.cpp's name for it with",
            where, shown, names);
}

/* ---- By name -------------------------------------------------------------------------------- */

static bool is_among(wb_str name, const char *const *names) {
    while (names && *names && !wb_str_is(name, *names))
        names++;
    return names && *names;
}

const wb_pre_tokenizer *wb_pre_tokenizer_named(wb_str name) {
    for (size_t i = 0; i < WB_COUNT(rows); i++)
        if (wb_str_is(name, rows[i].name) || is_among(name, rows[i].aliases))
            return &rows[i];
    return NULL;
}

const char *wb_pre_tokenizer_names(wb_reading *reading) {
    wb_buffer names = {0};
    for (size_t i = 0; i < WB_COUNT(rows); i++)
        wb_buffer_printf(&names, "%s%s", i ? ", " : "", rows[i].name);
    wb_str text = wb_reading_take(reading, &names);
    wb_buffer_free(&names);
    return text.data;
}

typedef struct nearest {
    const char *name;
    size_t distance;
} nearest;

static void look_among(wb_str name, const char *const *names, nearest *best) {
    for (; names && *names; names++) {
        size_t distance = wb_str_distance(name, wb_cstr(*names), best->distance);
        if (distance < best->distance)
            *best = (nearest){*names, distance};
    }
}

/* It is no refusal, because each release of llama.cpp adds names. */
void wb_check_pre_tokenizer_name(wb_str name, wb_report *report) {
    nearest best = {NULL, 3};
    for (size_t i = 0; i < WB_COUNT(rows); i++) {
        look_among(name, NAMES(rows[i].name), &best);
        look_among(name, rows[i].aliases, &best);
    }
    look_among(name, other_names, &best);
    if (best.distance > 0)
        wb_report_add(report, WB_NOTE_LOSS,
                      "no pre-tokenizer is known as '%.*s', and llama.cpp will not load the result "
                      "unless it has learnt that name%s%s",
                      WB_SHOW(name), best.name ? ": the nearest is " : "",
                      best.name ? best.name : "");
}

/* ---- As JSON -------------------------------------------------------------------------------- */

static void put_splits(wb_buffer *out, const char *const *patterns, size_t count) {
    for (size_t i = 0; i < count; i++) {
        wb_json_put_comma(out);
        wb_buffer_printf(out, "{\"type\":\"Split\",\"pattern\":{\"Regex\":");
        wb_json_put_string(out, wb_cstr(patterns[i]));
        wb_buffer_printf(out, "},\"behavior\":\"Isolated\",\"invert\":false}");
    }
}

void wb_put_pre_tokenizer(wb_buffer *out, const wb_pre_tokenizer *row) {
    size_t early = pattern_count(row) - row->late;
    wb_buffer_printf(out, "{\"type\":\"Sequence\",\"pretokenizers\":[");
    put_splits(out, row->patterns, early);
    wb_buffer_printf(out, ",{\"type\":\"ByteLevel\",\"add_prefix_space\":false,"
                          "\"trim_offsets\":true,\"use_regex\":false}");
    put_splits(out, row->patterns + early, row->late);
    wb_buffer_printf(out, "]}");
}

#include "arch/description.h"

#include "arch/rearrange.h"
#include "arch/tokenizer/tokenizer.h"
#include "base/text.h"

enum { VERSION = 1, MOST_MEMBERS = 512 };

typedef struct key key;

/* Checks the value of one key of an object. */
typedef void check_fn(wb_fields fields, const char *name, const key *self);

struct key {
    const char *name;
    check_fn *check;
    const key *inner;    /* for an object or a list of objects: its keys, or each member's one */
    const char *choices; /* for text: the words that it may be, each between spaces */
};

static void check_word(wb_fields fields, const char *name, const key *self, wb_str word) {
    wb_arena *arena = &fields.reading->arena;
    const char *spaced = wb_arena_printf(arena, " %.*s ", WB_SHOW(word));
    if (self->choices && spaced && wb_str_find(wb_cstr(self->choices), spaced) == SIZE_MAX)
        wb_field_wrong(fields, name, wb_arena_printf(arena, "among (%s)", self->choices));
}

static void text(wb_fields fields, const char *name, const key *self) {
    check_word(fields, name, self, wb_field_text(fields, name, NULL));
}

/* Such a name starts the keys of a GGUF. */
static void identifier(wb_fields fields, const char *name, const key *self) {
    (void)self;
    wb_str given = wb_field_text(fields, name, NULL);
    if (!given.size || wb_glob_match(wb_cstr("*[!a-zA-Z0-9_.-]*"), given))
        wb_field_wrong(fields, name, "a word of letters, digits, dots, dashes and underscores");
}

static void texts(wb_fields fields, const char *name, const key *self) {
    WB_JSON_EACH(item, wb_field_list(fields, name, WB_JSON_STRING)) {
        check_word(fields, name, self, item->text);
    }
}

static void some_texts(wb_fields fields, const char *name, const key *self) {
    if (wb_json_is(wb_field(fields, name), WB_JSON_STRING))
        return;
    texts(fields, name, self);
    if (!wb_field_list(fields, name, WB_JSON_STRING)->count)
        wb_field_wrong(fields, name, "a string, or a list of some");
}

static void flag(wb_fields fields, const char *name, const key *self) {
    (void)self;
    wb_field_flag(fields, name, false);
}

static void number(wb_fields fields, const char *name, const key *self) {
    (void)self;
    if (!wb_json_is(wb_field(fields, name), WB_JSON_NUMBER))
        wb_field_wrong(fields, name, "a number");
}

static void position(wb_fields fields, const char *name, const key *self) {
    (void)self;
    wb_field_index(fields, name, WB_REQUIRED);
}

static void expression(wb_fields fields, const char *name, const key *self) {
    (void)self;
    wb_expression_check(fields, name, wb_field(fields, name));
}

static void values(wb_fields fields, const char *name, const key *self) {
    (void)self;
    if (!wb_json_is(wb_field(fields, name), WB_JSON_ARRAY) || !wb_field(fields, name)->count)
        wb_field_wrong(fields, name, "a list of values");
}

static void tokenizer(wb_fields fields, const char *name, const key *self) {
    (void)self;
    wb_tokenizer_check_options(wb_fields_part(fields, name));
}

static void pattern(wb_fields fields, const char *name, const key *self) {
    (void)self;
    if (!wb_rearrangement_is_valid(wb_field_text(fields, name, NULL)))
        wb_field_wrong(fields, name, "like \"(a b) ... -> b a ...\", with each name on both sides");
}

static void check_keys(wb_fields object, const key *keys) {
    if (!object.json)
        return;
    WB_JSON_EACH(member, object.json) {
        const key *known = keys;
        while (known->name && !wb_str_is(member->key, known->name))
            known++;
        if (!known->name)
            wb_reading_fail(object.reading, WB_ERR_FORMAT, "%s: the key '%s%.*s' is unknown",
                            object.where, object.prefix, WB_SHOW(member->key));
        else if (member->type != WB_JSON_NULL)
            known->check(object, known->name, known);
    }
}

static void object(wb_fields fields, const char *name, const key *self) {
    check_keys(wb_fields_part(fields, name), self->inner);
}

/* An object whose keys are the author's to choose. */
static void table(wb_fields fields, const char *name, const key *self) {
    wb_fields part = wb_fields_part(fields, name);
    WB_JSON_EACH(member, wb_field_members(fields, name)) {
        self->inner->check(part, wb_reading_text(part.reading, member->key), self->inner);
    }
}

/* A condition is the key, and its message the value. */
static void message(wb_fields fields, const char *name, const key *self) {
    text(fields, name, self);
    wb_expression_check(fields, name, &(wb_json){.type = WB_JSON_STRING, .text = wb_cstr(name)});
}

/* An object in which exactly one of the first `kinds` keys is present. */
static void check_one_kind(wb_fields fields, const char *name, wb_fields item, const key *keys,
                           int kinds) {
    int found = 0;
    check_keys(item, keys);
    for (int i = 0; i < kinds; i++)
        found += wb_field(item, keys[i].name) != NULL;
    if (found != 1)
        wb_field_wrong(fields, name,
                       wb_arena_printf(&fields.reading->arena,
                                       "made of one kind each, such as '%s'", keys[0].name));
}

#define KEY(name_, check_) \
    { .name = (name_), .check = (check_) }
#define WORD(name_, check_, choices_) \
    { .name = (name_), .check = (check_), .choices = (choices_) }
#define TABLE(name_, check_)                                     \
    {                                                            \
        .name = (name_), .check = table, .inner = &(const key) { \
            .check = (check_)                                    \
        }                                                        \
    }

/* clang-format off */
enum { STEP_KINDS = 7 };
static const key step_keys[] = {
    KEY("rearrange", pattern), KEY("transpose", flag), KEY("rotary", expression),
    KEY("split", number), KEY("concat", number), KEY("add", number), KEY("negate_exp", flag),
    TABLE("sizes", expression), KEY("parts", expression), KEY("only", position),
    KEY("when", expression), WORD("leaf", text, " weight bias "), {0},
};

enum { SETTING_KINDS = 7 };
static const key setting_keys[] = {
    KEY("count", expression), KEY("positive", expression), KEY("u32", expression),
    KEY("i32", expression), KEY("f32", expression), KEY("bool", expression),
    KEY("string", expression), KEY("optional", flag), {0},
};
/* clang-format on */

static void steps(wb_fields fields, const char *name, const key *self) {
    (void)self;
    WB_JSON_EACH(item, wb_field_list(fields, name, WB_JSON_OBJECT)) {
        check_one_kind(fields, name, wb_fields_item(fields, name, item), step_keys, STEP_KINDS);
    }
}

static void setting(wb_fields fields, const char *name, const key *self) {
    if (wb_json_is(wb_field(fields, name), WB_JSON_OBJECT))
        check_one_kind(fields, name, wb_fields_part(fields, name), setting_keys, SETTING_KINDS);
    else
        expression(fields, name, self);
}

/* A variant has all that its rule has, but for these. */
static void variants(wb_fields fields, const char *name, const key *self) {
    static const key keys[] = {
        KEY("form", text), KEY("recognised_by", expression), KEY("steps", steps), {0}};
    (void)self;
    WB_JSON_EACH(item, wb_field_list(fields, name, WB_JSON_OBJECT)) {
        wb_fields variant = wb_fields_item(fields, name, item);
        check_keys(variant, keys);
        if (!wb_field(variant, "form") || !wb_field(variant, "recognised_by"))
            wb_field_wrong(fields, name, "objects that each have a 'form' and a 'recognised_by'");
    }
}

/* clang-format off */
static const key rule_keys[] = {
    KEY("gguf", text), KEY("steps", steps), KEY("when", expression), KEY("form", text),
    KEY("optional", expression), WORD("bias", text, " optional required "), KEY("f32", flag),
    KEY("rows", expression), KEY("columns", expression), KEY("beside_root", flag),
    KEY("variants", variants), {0},
};

static const key rope_keys[] = {
    KEY("parameters", expression), WORD("scalings", texts, " linear yarn dynamic llama3 longrope "),
    KEY("described", texts), KEY("partial", flag), {0},
};
/* clang-format on */

static void rule(wb_fields fields, const char *name, const key *self) {
    (void)self;
    if (!wb_json_is(wb_field(fields, name), WB_JSON_STRING))
        check_keys(wb_fields_part(fields, name), rule_keys);
}

/* clang-format off */
static const key top_keys[] = {
    KEY("version", position), KEY("name", identifier), KEY("note", text), KEY("extends", texts),
    KEY("architecture", identifier), TABLE("model_types", some_texts), KEY("wrappers", texts),
    KEY("becomes", texts), KEY("recognised_by", expression),
    KEY("roots", texts), KEY("layers", text), TABLE("tensors", rule), TABLE("layer", rule),
    KEY("buffers", texts), TABLE("drop", text), KEY("extra_layers", text),
    WORD("rope_style", text, " norm neox "), WORD("hk_rope_style", text, " neox "),
    TABLE("defaults", expression), TABLE("fixed", values), TABLE("settings", setting),
    TABLE("generated", expression), {"rope", object, rope_keys, NULL},
    TABLE("refusals", message), TABLE("losses", message),
    TABLE("config", expression), KEY("null_in_config", texts), TABLE("config_refusals", message),
    KEY("tokenizer", tokenizer), {0},
};
/* clang-format on */

static bool is_small(const wb_json *value) {
    WB_JSON_EACH(member, value) {
        if (value->count > MOST_MEMBERS || !is_small(member))
            return false;
    }
    return true;
}

void wb_description_check_size(wb_fields description) {
    if (description.json && !is_small(description.json))
        wb_reading_fail(description.reading, WB_ERR_FORMAT,
                        "%s: a list or object has more than %d members", description.where,
                        MOST_MEMBERS);
    if (wb_field_count(description, "version", WB_REQUIRED) != VERSION)
        wb_reading_fail(description.reading, WB_ERR_UNSUPPORTED,
                        "%s: its 'version' is not %d: it needs a later weightbox",
                        description.where, VERSION);
}

/* ---- Rules ---------------------------------------------------------------------------------- */

/* A * may stand only at the end, and a brace only in Hugging Face's {expert}. */
static bool is_pattern(wb_str word, wb_side side) {
    size_t star = wb_str_find(word, "*"), brace = wb_str_find(word, "{");
    bool expert = side == WB_HF && brace == wb_str_find(word, "{expert}");
    return word.size && (star == SIZE_MAX || star == word.size - 1) &&
           (brace == SIZE_MAX || expert);
}

static bool read_patterns(wb_tensor_rule *rule, wb_side side, wb_str words) {
    for (;;) {
        wb_str word = {words.data, wb_min(wb_str_find(words, " "), words.size)};
        if (rule->counts[side] == WB_MOST_IN_RULE || !is_pattern(word, side))
            return false;
        rule->patterns[side][rule->counts[side]++] = word;
        if (wb_str_ends_with(word, "*") != wb_str_ends_with(rule->patterns[WB_HF][0], "*"))
            return false;
        if (word.size == words.size)
            return true;
        words = wb_str_after(words, word.size + 1);
    }
}

static void read_rule(wb_fields table, const wb_json *member, wb_tensor_rule *rule) {
    const char *name = wb_reading_text(table.reading, member->key);
    bool is_short = member->type == WB_JSON_STRING;
    rule->fields = is_short ? wb_fields_of_json(table.reading, NULL, table.where)
                            : wb_fields_part(table, name);
    wb_str gguf = is_short ? member->text : wb_field_text(rule->fields, "gguf", NULL);
    if (!read_patterns(rule, WB_HF, member->key) || !read_patterns(rule, WB_GGUF, gguf))
        wb_field_wrong(table, name,
                       "a rule between up to 8 names on each side, with one space between them, "
                       "which all end in * or none");
}

static size_t count_rules(const wb_json *table) {
    size_t count = table->count;
    WB_JSON_EACH(member, table) {
        const wb_json *others = wb_json_get(member, "variants");
        count += others ? others->count : 0;
    }
    return count;
}

static wb_tensor_rule variant_of(wb_tensor_rule rule, const wb_json *changes) {
    wb_reading *reading = rule.fields.reading;
    wb_json *whole = wb_json_copy(&reading->arena, rule.fields.json);
    WB_JSON_EACH(member, changes) {
        wb_json_set(&reading->arena, whole, wb_reading_text(reading, member->key), member);
    }
    rule.fields.json = whole;
    rule.is_variant = true;
    return rule;
}

/* Gives the place after its last rule. */
static wb_tensor_rule *read_table(wb_fields family, const char *name, bool in_layer,
                                  wb_tensor_rule *next) {
    WB_JSON_EACH(member, wb_field_members(family, name)) {
        wb_tensor_rule *usual = next++;
        usual->in_layer = in_layer;
        read_rule(wb_fields_part(family, name), member, usual);
        WB_JSON_EACH(changes, wb_field_list(usual->fields, "variants", WB_JSON_OBJECT)) {
            *next++ = variant_of(*usual, changes);
        }
    }
    return next;
}

static void read_rules(wb_family *family) {
    wb_fields fields = family->fields;
    size_t most = count_rules(wb_field_members(fields, "tensors")) +
                  count_rules(wb_field_members(fields, "layer"));
    wb_tensor_rule *rules = wb_arena_alloc(&fields.reading->arena, most + 1, sizeof *rules);
    if (!rules)
        return;
    wb_tensor_rule *inner = read_table(fields, "tensors", false, rules);
    family->rules = rules;
    family->rule_count = (size_t)(read_table(fields, "layer", true, inner) - rules);
}

void wb_description_read(wb_family *family) {
    wb_fields fields = family->fields;
    check_keys(fields, top_keys);
    if (!wb_is_true(wb_field(fields, "model_types")))
        wb_field_wrong(fields, "model_types", "an object with the class of each model_type");
    if (wb_field(fields, "becomes") && wb_field(fields, "becomes")->count != 2)
        wb_field_wrong(fields, "becomes", "a model_type and its class");
    if (!wb_field(wb_fields_part(fields, "settings"), "block_count"))
        wb_field_wrong(wb_fields_part(fields, "settings"), "block_count", "an expression");
    wb_field_text(fields, "layers", NULL);
    read_rules(family);
}

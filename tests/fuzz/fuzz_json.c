/* Whatever parses must print, and parse again to the same tree. */
#include "fuzz.h"

#include <math.h>

#include "base/json.h"
#include "base/text.h"

static void print(wb_buffer *out, const wb_json *value) {
    bool object = value->type == WB_JSON_OBJECT;
    double number;
    wb_json_put_comma(out);
    if (object || value->type == WB_JSON_ARRAY) {
        wb_buffer_put(out, object ? "{" : "[", 1);
        WB_JSON_EACH(child, value) {
            if (object)
                wb_json_put_key(out, child->key);
            print(out, child);
        }
        wb_buffer_put(out, object ? "}" : "]", 1);
    } else if (value->type == WB_JSON_STRING) {
        wb_json_put_string(out, value->text);
    } else if (wb_json_to_double(value, &number) && isfinite(number)) {
        wb_json_put_double(out, number);
    } else {
        wb_buffer_put_str(out, value->text);
    }
}

static void require_same_number(const wb_json *a, const wb_json *b) {
    double first, second;
    uint64_t whole;
    if (!wb_json_to_double(a, &first))
        return;
    REQUIRE(wb_json_to_double(b, &second) && first == second);
    REQUIRE(!wb_json_to_u64(a, &whole) || (double)whole == first);
}

static void require_same(const wb_json *a, const wb_json *b) {
    REQUIRE(a->type == b->type && a->count == b->count && wb_str_equal(a->key, b->key));
    REQUIRE(a->type != WB_JSON_STRING || wb_str_equal(a->text, b->text));
    require_same_number(a, b);
    const wb_json *twin = b->first;
    WB_JSON_EACH(child, a) {
        require_same(child, twin);
        twin = twin->next;
    }
    REQUIRE(!twin);
}

static void require_round_trip(const wb_json *tree, wb_arena *arena) {
    wb_buffer printed = {0};
    const wb_json *again;
    wb_error err;
    print(&printed, tree);
    REQUIRE(wb_json_parse(wb_buffer_str(&printed), arena, &again, &err) == WB_OK);
    require_same(tree, again);
    wb_buffer_free(&printed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    wb_arena arena = {0};
    wb_str text = {(const char *)data, size};
    const wb_json *as_given = NULL, *cleaned = NULL;
    wb_error err;
    bool valid = succeeded(wb_json_parse(text, &arena, &as_given, &err), &err);
    if (succeeded(wb_json_clean(&text, &arena, &err), &err) &&
        succeeded(wb_json_parse(text, &arena, &cleaned, &err), &err))
        require_round_trip(cleaned, &arena);
    if (valid) {
        accepted_inputs++;
        REQUIRE(cleaned);
        require_same(as_given, cleaned);
    }
    wb_arena_free(&arena);
    return 0;
}

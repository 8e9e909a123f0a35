#include "open/names.h"

#include <inttypes.h>

#include "base/text.h"
#include "os/path.h"

enum { DIGITS = 5, NUMBERING_SIZE = sizeof "-00001-of-00002" - 1 };

wb_shard_name wb_shard_name_parse(const char *path) {
    const char *dot = strrchr(wb_path_name(path), '.');
    wb_str stem = {path, dot ? (size_t)(dot - path) : strlen(path)};
    wb_shard_name name = {stem, wb_cstr(dot ? dot : ""), 0, 0};
    if (stem.size < NUMBERING_SIZE)
        return name;
    wb_str numbering = wb_str_after(stem, stem.size - NUMBERING_SIZE);
    uint64_t number, count;
    if (wb_glob_match(wb_cstr("-*-of-*"), numbering) &&
        wb_str_to_u64((wb_str){numbering.data + 1, DIGITS}, &number) &&
        wb_str_to_u64(wb_str_after(numbering, NUMBERING_SIZE - DIGITS), &count) && number >= 1 &&
        number <= count) {
        name.stem.size -= NUMBERING_SIZE;
        name.index = (uint32_t)number - 1;
        name.count = (uint32_t)count;
    }
    return name;
}

bool wb_same_set(const wb_shard_name *a, const wb_shard_name *b) {
    return a->count && a->count == b->count && wb_str_equal(a->stem, b->stem) &&
           wb_str_equal(a->extension, b->extension);
}

bool wb_is_index_of(const char *name, const wb_shard_name *set) {
    wb_str text = wb_cstr(name);
    if (text.size < set->stem.size || memcmp(name, set->stem.data, set->stem.size) != 0)
        return false;
    text = wb_str_after(text, set->stem.size);
    return wb_str_starts_with(text, set->extension.data) &&
           wb_str_is(wb_str_after(text, set->extension.size), WB_INDEX_SUFFIX);
}

const char *wb_shard_path(wb_arena *arena, const wb_shard_name *name, uint32_t index) {
    return wb_arena_printf(arena, "%.*s-%05" PRIu32 "-of-%05" PRIu32 "%s", (int)name->stem.size,
                           name->stem.data, index + 1, name->count, name->extension.data);
}

const char *wb_index_path(wb_arena *arena, const wb_shard_name *name) {
    return wb_arena_printf(arena, "%.*s%s" WB_INDEX_SUFFIX, (int)name->stem.size, name->stem.data,
                           name->extension.data);
}

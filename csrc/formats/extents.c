/* The checks on where tensors lie that every reader makes. */
#include "formats/format.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/bytes.h"

wb_status wb_fail_cut_short(uint64_t expected_size, uint64_t actual_size, wb_str first_cut,
                            wb_error *err) {
    return wb_fail(err, WB_ERR_FORMAT,
                   "the file is cut short (truncated): it has %" PRIu64 " bytes of %s%" PRIu64
                   "%s%.*s%s: download or copy it again",
                   actual_size, first_cut.size ? "" : "at least ", expected_size,
                   first_cut.size ? ", and the first tensor that is cut is '" : "",
                   WB_SHOW(first_cut), first_cut.size ? "'" : "");
}

static int by_offset(const void *left, const void *right) {
    const wb_extent *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->size > b->size) - (a->size < b->size);
}

wb_status wb_check_extents(wb_extent *extents, size_t count, uint64_t file_size, wb_error *err) {
    for (size_t i = 1; i < count; i++) {
        if (by_offset(&extents[i - 1], &extents[i]) > 0) {
            qsort(extents, count, sizeof *extents, by_offset);
            break;
        }
    }
    const wb_extent *first_cut = NULL, *previous = NULL;
    uint64_t needed = 0;
    for (const wb_extent *next = extents; next < extents + count; next++) {
        needed = wb_max(needed, next->offset + next->size);
        if (!first_cut && needed > file_size)
            first_cut = next;
        if (!next->size)
            continue;
        if (previous && next->offset < previous->offset + previous->size &&
            by_offset(previous, next))
            return wb_fail(err, WB_ERR_FORMAT, "tensors '%.*s' and '%.*s' overlap at byte %" PRIu64,
                           WB_SHOW(previous->name), WB_SHOW(next->name), next->offset);
        previous = next;
    }
    return first_cut ? wb_fail_cut_short(needed, file_size, first_cut->name, err) : WB_OK;
}

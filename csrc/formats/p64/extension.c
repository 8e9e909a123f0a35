/* Upstream's extension record. The first revision repeats the hyperparameters and adds the
 * state-space and per-layer embedding settings; the second wraps it and adds the expert counts.
 * Each starts with a magic, its revision and its size, and ends in the CRC-32C of the rest. */
#include "base/text.h"
#include "formats/p64/hparams.h"
#include "hash/hash.h"

enum { MAGIC_SIZE = 8, MODEL_SIZE = 736, EXPERTS_SIZE = 784 };

static const char locator_magic[MAGIC_SIZE] = "ETLMDTA";

static const struct {
    char magic[MAGIC_SIZE];
    uint32_t size;
} revisions[] = {[1] = {"ETLIMD1", MODEL_SIZE}, [2] = {"ETLMOE2", EXPERTS_SIZE}};

/* clang-format off */
static const wb_p64_field model_fields[] = {
    WB_P64_N_LAYER, WB_P64_N_EMBD, WB_P64_N_HEAD, WB_P64_N_KV_HEAD,
    WB_P64_ROPE_FREQ_BASE, WB_P64_ROPE_SCALE,
    WB_P64_HEAD_DIM, WB_P64_HEAD_DIM_SWA, WB_P64_SLIDING_WINDOW, WB_P64_SHARED_KV_LAYERS,
    WB_P64_LOGIT_SOFTCAP,
    WB_P64_SSM_CONV_KERNEL, WB_P64_SSM_STATE_SIZE, WB_P64_SSM_GROUP_COUNT,
    WB_P64_SSM_TIME_STEP_RANK, WB_P64_SSM_INNER_SIZE, WB_P64_FULL_ATTENTION_INTERVAL,
    WB_P64_ARCHITECTURE, WB_P64_ARCH_FLAGS,
};
/* clang-format on */

bool wb_p64_needs_extension(const wb_p64_hparams *hparams) {
    for (wb_p64_field field = WB_P64_RECORD_FIELDS; field < WB_P64_FIELD_COUNT; field++)
        if (hparams->words[field])
            return true;
    return hparams->ple.size != 0;
}

int wb_p64_extension_revision(size_t record_size) {
    return record_size == EXPERTS_SIZE ? 2 : 1;
}

/* Leaves the cursor over what lies between the frame's start and its checksum. */
static wb_status open_frame(wb_str record, unsigned revision, wb_cursor *body, wb_error *err) {
    *body = wb_cursor_over(record);
    wb_str magic = wb_cursor_take(body, MAGIC_SIZE);
    if (record.size != revisions[revision].size ||
        memcmp(magic.data, revisions[revision].magic, MAGIC_SIZE) != 0 ||
        wb_cursor_u32(body) != revision || wb_cursor_u32(body) != record.size)
        return wb_fail(err, WB_ERR_FORMAT,
                       "the header points at an extension record, but no %s record is there",
                       revisions[revision].magic);
    body->size -= 4;
    if (wb_crc32c(0, record.data, body->size) != wb_load_u32(record.data + body->size))
        return wb_fail(err, WB_ERR_CHECKSUM, "the extension record does not match its checksum");
    return WB_OK;
}

static wb_status read_model_record(wb_str record, wb_p64_hparams *hparams, wb_error *err) {
    wb_cursor body;
    WB_TRY(open_frame(record, 1, &body, err));
    for (size_t i = 0; i < WB_COUNT(model_fields); i++) {
        uint32_t word = wb_cursor_u32(&body);
        if (model_fields[i] >= WB_P64_RECORD_FIELDS)
            hparams->words[model_fields[i]] = word;
    }
    if (wb_cursor_u32(&body))
        hparams->ple = wb_cursor_take(&body, WB_P64_PLE_SIZE);
    return WB_OK;
}

static wb_status read_experts_record(wb_str record, wb_p64_hparams *hparams, wb_error *err) {
    wb_cursor body;
    WB_TRY(open_frame(record, 2, &body, err));
    WB_TRY(read_model_record(wb_cursor_take(&body, MODEL_SIZE), hparams, err));
    wb_cursor_u32(&body); /* which counts are present; an absent one is also zero */
    hparams->words[WB_P64_EXPERT_COUNT] = wb_cursor_u32(&body);
    hparams->words[WB_P64_EXPERT_USED_COUNT] = wb_cursor_u32(&body);
    return WB_OK;
}

wb_status wb_p64_read_extension(wb_str locator, wb_str section, wb_p64_hparams *hparams,
                                wb_str *record, wb_error *err) {
    wb_cursor cursor = wb_cursor_over(locator);
    *record = (wb_str){"", 0};
    if (!wb_str_equal(wb_cursor_take(&cursor, MAGIC_SIZE), (wb_str){locator_magic, MAGIC_SIZE}))
        return WB_OK;
    uint32_t offset = wb_cursor_u32(&cursor);
    uint32_t size = wb_cursor_u32(&cursor);
    unsigned revision = wb_cursor_u16(&cursor);
    if (!wb_fits(offset, size, section.size))
        return wb_fail(err, WB_ERR_FORMAT, "the extension record lies outside its section");
    if (revision != 1 && revision != 2)
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "the extension record has revision %u, and only 1 and 2 can be read",
                       revision);
    *record = (wb_str){section.data + offset, size};
    return revision == 1 ? read_model_record(*record, hparams, err)
                         : read_experts_record(*record, hparams, err);
}

static size_t start_frame(wb_buffer *out, unsigned revision) {
    size_t start = out->size;
    wb_buffer_put(out, revisions[revision].magic, MAGIC_SIZE);
    wb_buffer_put_uint(out, revision, 4);
    wb_buffer_put_uint(out, revisions[revision].size, 4);
    return start;
}

static void finish_frame(wb_buffer *out, size_t start, unsigned revision) {
    size_t covered = revisions[revision].size - 4;
    if (wb_buffer_grow(out, start + covered - out->size))
        wb_buffer_put_uint(out, wb_crc32c(0, out->data + start, covered), 4);
}

static void put_model_record(wb_buffer *out, const wb_p64_hparams *hparams) {
    size_t start = start_frame(out, 1);
    for (size_t i = 0; i < WB_COUNT(model_fields); i++)
        wb_buffer_put_uint(out, hparams->words[model_fields[i]], 4);
    wb_buffer_put_uint(out, hparams->ple.size != 0, 4);
    wb_buffer_put_str(out, hparams->ple);
    finish_frame(out, start, 1);
}

void wb_p64_put_extension(wb_buffer *out, const wb_p64_hparams *hparams) {
    uint32_t experts = hparams->words[WB_P64_EXPERT_COUNT];
    uint32_t used = hparams->words[WB_P64_EXPERT_USED_COUNT];
    if (!experts && !used) {
        put_model_record(out, hparams);
        return;
    }
    size_t start = start_frame(out, 2);
    put_model_record(out, hparams);
    wb_buffer_put_uint(out, (experts ? 1U : 0U) | (used ? 2U : 0U), 4);
    wb_buffer_put_uint(out, experts, 4);
    wb_buffer_put_uint(out, used, 4);
    finish_frame(out, start, 2);
}

void wb_p64_put_locator(wb_buffer *out, size_t offset, size_t record_size) {
    wb_buffer_put(out, locator_magic, MAGIC_SIZE);
    wb_buffer_put_uint(out, offset, 4);
    wb_buffer_put_uint(out, record_size, 4);
    wb_buffer_put_uint(out, (uint64_t)wb_p64_extension_revision(record_size), 4);
}

#include "lineage/delta.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/text.h"
#include "codec/differences.h"
#include "hash/hash.h"
#include "os/parallel.h"
#include "os/zstd.h"

enum {
    CHUNK = WB_DIFFERENCES_MOST,
    LARGEST_CODED = CHUNK + 4096, /* above what zstd makes of eight planes of noise */
    BATCH = 64,                   /* chunks in memory at once */
    /* The planes have skewed bytes and few repeats, so a harder search for matches gains nothing.
     */
    LEVEL = 1,
    SAMPLE = 8192, /* bytes that show whether planes would be shorter than differences */
};

/* The first byte of each chunk, if the step has `differences`. */
enum { AS_PLANES, AS_DIFFERENCES };

#define FOR_PLANES(planes, call) \
    ((planes) == 2 ? call(2) : (planes) == 4 ? call(4) : (planes) == 8 ? call(8) : call(1))

/* Called with a constant `planes`, these two become vector shuffles. */
static inline void split(const uint8_t *restrict values, const uint8_t *restrict earlier,
                         size_t count, size_t planes, uint8_t *restrict out) {
    for (size_t i = 0; i < count; i++)
        for (size_t plane = 0; plane < planes; plane++)
            out[plane * count + i] = values[i * planes + plane] ^ earlier[i * planes + plane];
}

static inline void join(const uint8_t *restrict in, size_t count, size_t planes,
                        uint8_t *restrict earlier) {
    for (size_t i = 0; i < count; i++)
        for (size_t plane = 0; plane < planes; plane++)
            earlier[i * planes + plane] ^= in[plane * count + i];
}

/* The bytes coded against, which are zeros where there are none. */
static wb_status read_earlier(const wb_source *against, uint64_t offset, size_t size, uint8_t *out,
                              wb_error *err) {
    size_t present = against && offset < against->size ? wb_min(size, against->size - offset) : 0;
    memset(out + present, 0, size - present);
    return present ? wb_source_read(against, offset, present, out, err) : WB_OK;
}

/* ---- Decoding ------------------------------------------------------------------------------- */

/* Its parent is what it is coded against, and its inputs are the chunks and their index. */
typedef struct delta {
    wb_source source;
    uint32_t planes;
    bool differences;
    unsigned depth;
} delta;

typedef struct index_entry {
    uint64_t end; /* of the coded chunk */
    uint64_t crc; /* of the decoded one */
} index_entry;

typedef struct decoder {
    wb_zstd zstd;
    uint8_t coded[LARGEST_CODED + WB_DIFFERENCES_SPARE];
    max_align_t scratch[]; /* for either coding */
} decoder;

static wb_status fail_chunk(uint64_t number, const char *fault, wb_error *err) {
    return wb_fail(err, WB_ERR_FORMAT, "chunk %" PRIu64 " of its delta %s", number, fault);
}

static wb_status fail_size(uint64_t number, wb_error *err) {
    return fail_chunk(number, "does not expand to the size that it should", err);
}

static wb_status fail_against(uint64_t number, wb_error *err) {
    return wb_fail(err, WB_ERR_CHECKSUM,
                   "chunk %" PRIu64 " of its delta decodes wrongly, so the tensor that it is coded "
                   "against is damaged: verify names it",
                   number);
}

/* Turns the earlier bytes in `out` into the new ones. */
static wb_status apply(const delta *self, uint64_t number, wb_str coded, decoder *work,
                       uint8_t *out, size_t size, wb_error *err) {
    int coding = AS_PLANES;
    if (self->differences) {
        if (!coded.size || work->coded[0] > AS_DIFFERENCES)
            return fail_chunk(number, "has no known coding", err);
        coding = work->coded[0];
        coded = wb_str_after(coded, 1);
    }
    if (coding == AS_DIFFERENCES) {
        wb_differences_outcome outcome =
            wb_differences_decode(coded, self->planes, out, size, work->scratch);
        if (outcome == WB_DIFFERENCES_MALFORMED)
            return fail_size(number, err);
        return outcome == WB_DIFFERENCES_DERAILED ? fail_against(number, err) : WB_OK;
    }
    uint8_t *planes = (uint8_t *)work->scratch;
    if (work->zstd.decompress(planes, size, coded.data, coded.size) != size)
        return fail_size(number, err);
#define JOIN(planes_) join(planes, size / (planes_), planes_, out)
    FOR_PLANES(self->planes, JOIN);
    return WB_OK;
}

static wb_status decode_chunk(const delta *self, uint64_t number, size_t size, decoder *work,
                              uint8_t *out, wb_error *err) {
    const wb_source *chunks = self->source.inputs[0]->streams[WB_STREAM_DATA];
    const wb_source *index = self->source.inputs[1]->streams[WB_STREAM_DATA];
    index_entry entries[2] = {{0}}; /* the chunk before, and this one */
    size_t count = number ? 2 : 1;
    WB_TRY(wb_source_read(index, (number + 1 - count) * sizeof *entries, count * sizeof *entries,
                          entries + 2 - count, err));
    uint64_t start = entries[0].end, coded_size = entries[1].end - start;
    if (!wb_fits(start, coded_size, chunks->size) || coded_size > LARGEST_CODED)
        return fail_chunk(number, "lies outside the record or is too long", err);
    WB_TRY(wb_source_read(chunks, start, coded_size, work->coded, err));
    memset(work->coded + coded_size, 0, WB_DIFFERENCES_SPARE);
    wb_str coded = {(const char *)work->coded, coded_size};
    WB_TRY(apply(self, number, coded, work, out, size, err));
    return wb_crc32c(0, out, size) == entries[1].crc ? WB_OK : fail_against(number, err);
}

static wb_status read_delta(const wb_source *source, uint64_t offset, size_t size, void *out,
                            wb_error *err) {
    WB_TRY(read_earlier(source->parent, offset, size, out, err));
    decoder *work = malloc(sizeof *work + wb_max(CHUNK, wb_differences_decoder_size()));
    wb_status status = work ? wb_zstd_load(&work->zstd, err) : wb_fail_memory(err);
    for (size_t done = 0; done < size && !status; done += CHUNK)
        status = decode_chunk((const delta *)source, (offset + done) / CHUNK,
                              wb_min(CHUNK, size - done), work, (uint8_t *)out + done, err);
    free(work);
    return status;
}

/* Loads the library before any thread needs it. */
static wb_status prepare_delta(wb_source *source, const wb_pass *pass, wb_error *err) {
    (void)source, (void)pass;
    wb_zstd zstd;
    return wb_zstd_load(&zstd, err);
}

static const wb_source_ops delta_ops = {
    .prepare = prepare_delta, .checks_itself = true, .read = read_delta};

unsigned wb_delta_depth(const wb_tensor *tensor) {
    const wb_source *source = tensor ? tensor->streams[WB_STREAM_DATA] : NULL;
    return source && source->ops == &delta_ops ? ((const delta *)source)->depth : 0;
}

wb_status wb_delta_decode(const wb_step *step, const wb_tensor *against, wb_tensor **out,
                          wb_error *err) {
    uint64_t size;
    if (!wb_form_bytes(&step->form, &size) || !wb_is_power_of_two(step->planes) ||
        step->planes > (step->differences ? 4 : 8) || size % step->planes ||
        wb_tensor_nbytes(step->op.b) != wb_div_up(size, CHUNK) * sizeof(index_entry))
        return wb_fail(err, WB_ERR_FORMAT, "its delta's planes or index do not fit its shape");
    if (wb_delta_depth(against) >= WB_MAX_DELTA_CHAIN)
        return wb_fail(err, WB_ERR_FORMAT, "its chain of deltas is longer than %d",
                       WB_MAX_DELTA_CHAIN);
    delta *self = wb_source_new(sizeof *self, &delta_ops, size);
    if (!self)
        return wb_fail_memory(err);
    self->planes = step->planes;
    self->differences = step->differences;
    self->depth = wb_delta_depth(against) + 1;
    self->source.unit = CHUNK;
    self->source.parent = against ? wb_source_retain(against->streams[WB_STREAM_DATA]) : NULL;
    self->source.inputs[0] = wb_tensor_retain(step->op.a);
    self->source.inputs[1] = wb_tensor_retain(step->op.b);
    WB_TRY(wb_tensor_of_source(step->op.target, &step->form, &self->source, out, err));
    (*out)->has_crc = true;
    (*out)->crc = step->crc;
    return WB_OK;
}

/* ---- Encoding ------------------------------------------------------------------------------- */

typedef struct encoder {
    wb_zstd zstd;
    const wb_source *source, *against;
    const wb_encoding *floats; /* NULL unless chunks may be coded as differences */
    uint32_t planes, crc;
    uint64_t first; /* the number of the batch's first chunk */
    struct coded_chunk {
        size_t size, raw_size;
        uint32_t crc;
        uint8_t bytes[LARGEST_CODED];
    } * batch;
    wb_buffer index;
} encoder;

typedef struct workspace {
    uint8_t values[CHUNK], earlier[CHUNK], planes[CHUNK];
    max_align_t scratch[]; /* for differences */
} workspace;

/* Codes the first `size` bytes, with a frame for each plane so that each has its own tables. */
static wb_status code_planes(const encoder *self, workspace *work, size_t size,
                             struct coded_chunk *out, wb_error *err) {
    size_t count = size / self->planes;
#define SPLIT(planes_) split(work->values, work->earlier, count, planes_, work->planes)
    FOR_PLANES(self->planes, SPLIT);
    out->size = 0;
    if (self->floats)
        out->bytes[out->size++] = AS_PLANES;
    for (size_t plane = 0; plane < self->planes; plane++) {
        size_t made = self->zstd.compress(out->bytes + out->size, LARGEST_CODED - out->size,
                                          work->planes + plane * count, count, LEVEL);
        if (self->zstd.is_error(made))
            return wb_fail(err, WB_ERR_MEMORY, "zstd failed: %s", self->zstd.error_name(made));
        out->size += made;
    }
    return WB_OK;
}

/* Differences suit training, but see no repeats, such as constants or copied rows. So unless they
 * are tiny, planes are tried on a sample, and on the whole chunk if they do well there. */
static wb_status code_floats(const encoder *self, workspace *work, struct coded_chunk *out,
                             wb_error *err) {
    size_t size = out->raw_size, sample = wb_min(size, SAMPLE);
    wb_str coded =
        wb_differences_encode(self->floats, work->values, work->earlier, size, work->scratch);
    if (coded.size > size / 32) {
        WB_TRY(code_planes(self, work, sample, out, err));
        bool promising = out->size * size <= coded.size * sample || coded.size >= size;
        if (promising && sample < size)
            WB_TRY(code_planes(self, work, size, out, err));
        if (promising && out->size <= coded.size + 1)
            return WB_OK;
    }
    out->bytes[0] = AS_DIFFERENCES;
    memcpy(out->bytes + 1, coded.data, coded.size);
    out->size = 1 + coded.size;
    return WB_OK;
}

static wb_status encode_chunk(void *context, uint64_t index, void *scratch, wb_error *err) {
    const encoder *self = context;
    struct coded_chunk *out = &self->batch[index];
    workspace *work = scratch;
    uint64_t offset = (self->first + index) * CHUNK;
    size_t size = out->raw_size = wb_min(CHUNK, self->source->size - offset);
    /* A copy even of mapped bytes, so that the CRC is of the very bytes that are coded. */
    WB_TRY(wb_source_read(self->source, offset, size, work->values, err));
    WB_TRY(read_earlier(self->against, offset, size, work->earlier, err));
    out->crc = wb_crc32c(0, work->values, size);
    return self->floats ? code_floats(self, work, out, err)
                        : code_planes(self, work, size, out, err);
}

static wb_status encode_all(encoder *self, wb_delta_spool *spool, const wb_run *run,
                            wb_error *err) {
    uint64_t count = wb_div_up(self->source->size, CHUNK), start = spool->size;
    size_t scratch_size = sizeof(workspace) + (self->floats ? wb_differences_encoder_size() : 0);
    wb_run quiet = {.threads = run ? run->threads : 0};
    WB_TRY(wb_zstd_load(&self->zstd, err));
    for (; self->first < count; self->first += BATCH) {
        wb_job job = {encode_chunk, self, wb_min(BATCH, count - self->first), scratch_size, 0};
        WB_TRY(wb_run_tick(run, self->first * CHUNK, self->source->size, err));
        WB_TRY(wb_parallel_for(&job, &quiet, err));
        for (const struct coded_chunk *next = self->batch; next < self->batch + job.count; next++) {
            WB_TRY(wb_file_write(spool->stage.file, spool->size, next->bytes, next->size, err));
            spool->size += next->size;
            self->crc = wb_crc32c_join(self->crc, next->crc, next->raw_size);
            wb_buffer_put(&self->index, &(index_entry){spool->size - start, next->crc},
                          sizeof(index_entry));
        }
    }
    return wb_buffer_check(&self->index, err);
}

static wb_status read_spooled(const wb_source *source, uint64_t offset, size_t size, void *out,
                              wb_error *err) {
    return wb_file_read(source->file, source->file_offset + offset, out, size, err);
}

static wb_status wrap_spooled(const wb_delta_spool *spool, uint64_t start, wb_tensor **out,
                              wb_error *err) {
    static const wb_source_ops ops = {.read = read_spooled};
    wb_form form = {.encoding = WB_ENCODING(WB_UINT8), .ndim = 1, .shape = {spool->size - start}};
    wb_source *source = wb_source_new(sizeof *source, &ops, form.shape[0]);
    if (source) {
        source->file = spool->stage.file;
        source->file_offset = start;
    }
    return wb_tensor_of_source(wb_cstr(""), &form, source, out, err);
}

wb_status wb_delta_encode(const wb_tensor *tensor, const wb_tensor *against, wb_delta_spool *spool,
                          const wb_run *run, wb_step *step, wb_tensor *operands[2], wb_error *err) {
    const wb_encoding *encoding = tensor->form.encoding;
    encoder self = {.source = tensor->streams[WB_STREAM_DATA],
                    .against = against ? against->streams[WB_STREAM_DATA] : NULL,
                    .floats = against && wb_differences_suit(encoding) ? encoding : NULL,
                    .planes = wb_encoding_is_dense(encoding) ? encoding->block_bytes : 1};
    uint64_t start = spool->size;
    self.batch = malloc(wb_min(BATCH, self.source->size / CHUNK + 1) * sizeof *self.batch);
    wb_status status = self.batch ? encode_all(&self, spool, run, err) : wb_fail_memory(err);
    free(self.batch);
    if (status) {
        wb_buffer_free(&self.index);
        return status;
    }
    step->planes = self.planes;
    step->differences = self.floats != NULL;
    step->crc = self.crc;
    uint64_t shape[] = {self.index.size / sizeof(index_entry), 2};
    wb_memory index = {self.index.data, self.index.size, free, self.index.data};
    WB_TRY(wb_tensor_wrap(index, WB_ENCODING(WB_UINT64), 2, shape, &operands[1], err));
    return wrap_spooled(spool, start, &operands[0], err);
}

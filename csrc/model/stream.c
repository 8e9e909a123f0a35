#include "model/stream.h"

#include <inttypes.h>

#include "base/buffer.h"
#include "base/bytes.h"
#include "hash/hash.h"
#include "os/parallel.h"
#include "os/scan.h"

enum { WRITEBACK_WINDOW = 16 << 20, SMALLEST_PIECE_COST = 4096 };

/* Tensors share a turn until they have loaded this much, so that the threads seldom run dry.
 * More would be handed back to the system after each turn, and cleared again for the next. */
enum { TURN_BYTES = 4 << 20 };

/* A run of one stream. Pieces are listed in the order that their CRCs join. */
typedef struct piece {
    wb_placement *placement;
    const wb_source *source;
    uint64_t offset, output_offset;
    size_t size;
    uint32_t crc;
} piece;

typedef struct batch {
    wb_buffer pieces;
    wb_buffer task_ends; /* of size_t: small pieces share a task, so tiny models start no thread */
    size_t task_cost, scratch_size;
    uint64_t bytes;
    const wb_file *output;
} batch;

static void end_task(batch *work) {
    size_t end = work->pieces.size / sizeof(piece);
    if (work->task_cost)
        wb_buffer_put(&work->task_ends, &end, sizeof end);
    work->task_cost = 0;
}

/* Another thread may be changing a caller's array. What is summed and written is one copy of it, so
 * that the file agrees with its checksums. */
static bool needs_copy(const batch *work, const wb_source *source) {
    return !source->data || (work->output && !source->file);
}

static void add_stream(batch *work, wb_placement *placement, int stream) {
    const wb_source *source = placement->tensor->streams[stream];
    if (!source)
        return;
    bool copied = needs_copy(work, source);
    size_t step = wb_source_step(source, copied ? WB_CACHED_TASK_BYTES : WB_TASK_BYTES);
    if (copied)
        work->scratch_size = wb_max(work->scratch_size, wb_min(step, source->size));
    for (uint64_t at = 0; at < source->size && !work->pieces.failed; at += step) {
        piece next = {
            placement, source, at, placement->offsets[stream] + at, wb_min(step, source->size - at),
            0};
        wb_buffer_put(&work->pieces, &next, sizeof next);
        work->task_cost += wb_max(next.size, SMALLEST_PIECE_COST);
        if (work->task_cost >= step)
            end_task(work);
    }
    work->bytes += source->size;
}

/* Keeps the disk busy a window behind the writer, where the pages are already complete. */
static void start_writeback(const wb_file *output, const piece *written) {
    uint64_t window = (written->output_offset + written->size) / WRITEBACK_WINDOW;
    if (window >= 2 && window != written->output_offset / WRITEBACK_WINDOW)
        wb_file_start_sync(output, (window - 2) * WRITEBACK_WINDOW, WRITEBACK_WINDOW);
}

static wb_status run_task(void *context, uint64_t index, void *scratch, wb_error *err) {
    const batch *work = context;
    const size_t *ends = (const size_t *)work->task_ends.data;
    for (size_t i = index ? ends[index - 1] : 0; i < ends[index]; i++) {
        piece *next = (piece *)work->pieces.data + i;
        const void *bytes = scratch;
        if (needs_copy(work, next->source)
                ? wb_source_read(next->source, next->offset, next->size, scratch, err)
                : wb_source_view(next->source, next->offset, next->size, NULL, &bytes, err))
            return wb_tensor_blame(next->placement->tensor, err);
        next->crc = wb_crc32c(0, bytes, next->size);
        if (work->output) {
            WB_TRY(wb_file_write(work->output, next->output_offset, bytes, next->size, err));
            start_writeback(work->output, next);
        }
    }
    return WB_OK;
}

static wb_status run_batch(batch *work, const wb_run *run, wb_error *err) {
    end_task(work);
    WB_TRY(wb_buffer_check(&work->pieces, err));
    WB_TRY(wb_buffer_check(&work->task_ends, err));
    wb_job job = {run_task, work, work->task_ends.size / sizeof(size_t), work->scratch_size,
                  work->bytes};
    WB_TRY(wb_parallel_for(&job, run, err));
    for (size_t i = 0; i < work->pieces.size / sizeof(piece); i++) {
        const piece *next = (const piece *)work->pieces.data + i;
        uint32_t *crc = &next->placement->crc;
        *crc = *crc ? wb_crc32c_join(*crc, next->crc, next->size) : next->crc;
    }
    return WB_OK;
}

static wb_status stream_prepared(wb_placement *placements, size_t count, const wb_file *output,
                                 const wb_run *run, wb_error *err) {
    batch work = {.output = output};
    for (size_t i = 0; i < count; i++) {
        placements[i].crc = 0;
        for (int stream = 0; stream < WB_STREAM_COUNT && placements[i].tensor; stream++)
            add_stream(&work, &placements[i], stream);
    }
    wb_status status = run_batch(&work, run, err);
    wb_buffer_free(&work.pieces);
    wb_buffer_free(&work.task_ends);
    return status;
}

wb_status wb_stream_checksums(wb_placement *placements, size_t count, const wb_run *run,
                              wb_error *err) {
    return stream_prepared(placements, count, NULL, run, err);
}

static uint64_t total_size(const wb_placement *placements, size_t count) {
    uint64_t total = 0;
    for (const wb_placement *next = placements; next < placements + count; next++)
        if (next->tensor)
            total += wb_min(wb_tensor_nbytes(next->tensor), UINT64_MAX - total);
    return total;
}

/* Reports each turn's progress as a part of the whole. */
typedef struct progress {
    const wb_run *run;
    uint64_t done, total;
} progress;

static bool report_progress(void *user, uint64_t done, uint64_t total) {
    const progress *whole = user;
    (void)total;
    return whole->run->progress(whole->run->user, whole->done + done, whole->total);
}

static bool report_no_progress(void *user, uint64_t done, uint64_t total) {
    (void)done;
    return report_progress(user, 0, total);
}

static wb_run run_within(progress *whole, bool (*report)(void *, uint64_t, uint64_t)) {
    if (!whole->run)
        return (wb_run){0};
    return (wb_run){whole->run->threads, whole->run->progress ? report : NULL, whole};
}

/* Streams as many of the placements as make one turn, and says in `*count` how many. */
static wb_status stream_turn(wb_placement *placements, size_t *count, const wb_file *output,
                             progress *whole, wb_turn *turn, wb_error *err) {
    wb_run preparing = run_within(whole, report_no_progress);
    wb_run streaming = run_within(whole, report_progress);
    const wb_pass pass = {&preparing, true, turn};
    size_t taken = 0;
    for (; taken < *count && turn->loaded < TURN_BYTES; taken++)
        if (placements[taken].tensor)
            WB_TRY(wb_tensor_prepare_streams(placements[taken].tensor, &pass, err));
    WB_TRY(stream_prepared(placements, taken, output, &streaming, err));
    for (size_t i = 0; i < taken; i++)
        if (placements[i].tensor)
            WB_TRY(wb_tensor_match_crc(placements[i].tensor, placements[i].crc, err));
    whole->done += total_size(placements, taken);
    *count = taken;
    return WB_OK;
}

wb_status wb_stream_tensors(wb_placement *placements, size_t count, const wb_file *output,
                            const wb_run *run, wb_error *err) {
    progress whole = {run, 0, total_size(placements, count)};
    /* Tied or sparse tensors let a small source stand for more than any disk holds. */
    if (output)
        WB_TRY(wb_file_check_capacity(output, whole.total, err));
    /* One scan for all the turns, so that the next is read from the disk during this one. */
    wb_scan scan;
    wb_scan_begin(&scan);
    wb_status status = WB_OK;
    for (size_t done = 0, taken; done < count && !status; done += taken) {
        wb_turn turn = {0};
        taken = count - done;
        status = stream_turn(placements + done, &taken, output, &whole, &turn, err);
        wb_turn_end(&turn);
    }
    wb_scan_end(&scan);
    return status;
}

wb_status wb_tensor_match_crc(const wb_tensor *tensor, uint32_t actual, wb_error *err) {
    if (!tensor->has_crc)
        return WB_OK;
    if (tensor->crc == actual) {
        atomic_store(&((wb_tensor *)tensor)->crc_verified, true);
        return WB_OK;
    }
    wb_error_set(err, WB_ERR_CHECKSUM,
                 "its bytes are damaged (the CRC-32C is %08" PRIx32 ", and %08" PRIx32
                 " was stored): restore the file from a good copy",
                 actual, tensor->crc);
    return wb_tensor_blame(tensor, err);
}

typedef struct comparison {
    const wb_source *a, *b;
    size_t step;
    atomic_bool differs;
} comparison;

static wb_status compare_chunk(void *context, uint64_t index, void *scratch, wb_error *err) {
    comparison *pair = context;
    uint64_t offset = index * pair->step;
    size_t size = wb_min(pair->step, pair->a->size - offset);
    const void *a, *b;
    if (atomic_load(&pair->differs))
        return WB_OK;
    WB_TRY(wb_source_view(pair->a, offset, size, scratch, &a, err));
    WB_TRY(wb_source_view(pair->b, offset, size, (char *)scratch + pair->step, &b, err));
    if (memcmp(a, b, size) != 0)
        atomic_store(&pair->differs, true);
    return WB_OK;
}

wb_status wb_tensor_same_bytes(const wb_tensor *a, const wb_tensor *b, const wb_run *run,
                               bool *same, wb_error *err) {
    *same = wb_tensor_same_storage(a, b);
    if (*same || !wb_form_equal(&a->form, &b->form))
        return WB_OK;
    for (int stream = 0; stream < WB_STREAM_COUNT; stream++) {
        uint64_t size = wb_tensor_stream_size(a, (wb_stream)stream);
        if (size != wb_tensor_stream_size(b, (wb_stream)stream))
            return WB_OK;
        if (size == 0)
            continue;
        comparison pair = {.a = a->streams[stream], .b = b->streams[stream]};
        bool a_is_coarser = wb_source_grain(pair.a) > wb_source_grain(pair.b);
        pair.step = wb_source_task_size(a_is_coarser ? pair.a : pair.b);
        size_t scratch_size = pair.a->data && pair.b->data ? 0 : 2 * pair.step;
        wb_job job = {compare_chunk, &pair, wb_div_up(size, pair.step), scratch_size, size};
        WB_TRY(wb_parallel_for(&job, run, err));
        if (atomic_load(&pair.differs))
            return WB_OK;
    }
    *same = true;
    return WB_OK;
}

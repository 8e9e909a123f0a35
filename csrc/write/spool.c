/* GGUF and safetensors put every size before the first tensor, so a model that arrives one tensor
 * at a time waits in a scratch file. That file is never synced, and never gets a name. */
#include <stdlib.h>

#include "base/bytes.h"
#include "model/tensor.h"
#include "os/parallel.h"
#include "os/path.h"
#include "os/stage.h"

/* A source that grows: the parked tensors are slices of it, and keep it alive. */
struct wb_spool {
    wb_source source;
    wb_stage stage;
    atomic_uint_fast64_t used;
};

static wb_status read_spool(const wb_source *source, uint64_t offset, size_t size, void *out,
                            wb_error *err) {
    return wb_file_read(((const wb_spool *)source)->stage.file, offset, out, size, err);
}

static void destroy_spool(wb_source *source) {
    wb_stage_end(&((wb_spool *)source)->stage);
}

wb_status wb_spool_new(const char *path, wb_spool **out, wb_error *err) {
    static const wb_source_ops ops = {.read = read_spool, .destroy = destroy_spool};
    wb_spool *spool = wb_source_new(sizeof *spool, &ops, INT64_MAX);
    if (!spool)
        return wb_fail_memory(err);
    wb_arena arena = {0};
    wb_status status = wb_path_for_writing(&arena, path, &path, err);
    if (!status)
        status = wb_stage_begin(path, &spool->stage, err);
    wb_arena_free(&arena);
    if (status)
        wb_spool_free(spool);
    else
        *out = spool;
    return status;
}

void wb_spool_free(wb_spool *spool) {
    if (spool)
        wb_source_release(&spool->source);
}

typedef struct transfer {
    const wb_source *from;
    const wb_file *to;
    uint64_t start, step;
} transfer;

static wb_status park_chunk(void *context, uint64_t index, void *scratch, wb_error *err) {
    const transfer *job = context;
    uint64_t offset = index * job->step, size = wb_min(job->step, job->from->size - offset);
    const void *bytes;
    WB_TRY(wb_source_view(job->from, offset, size, scratch, &bytes, err));
    return wb_file_write(job->to, job->start + offset, bytes, size, err);
}

static wb_status park(wb_spool *spool, const wb_source *from, const wb_run *run, wb_source **out,
                      wb_error *err) {
    transfer work = {from, spool->stage.file, atomic_fetch_add(&spool->used, from->size),
                     wb_source_task_size(from)};
    wb_job job = {park_chunk, &work, wb_div_up(from->size, work.step), from->data ? 0 : work.step,
                  from->size};
    WB_TRY(wb_parallel_for(&job, run, err));
    *out = wb_source_slice(&spool->source, work.start, from->size);
    return *out ? WB_OK : wb_fail_memory(err);
}

wb_status wb_spool_add(wb_spool *spool, const wb_tensor *tensor, const wb_run *run,
                       wb_tensor **parked, wb_error *err) {
    wb_source *streams[WB_STREAM_COUNT] = {0};
    wb_turn turn = {0};
    wb_status status = wb_tensor_prepare(tensor, &(wb_pass){run, true, &turn}, err);
    for (int stream = 0; stream < WB_STREAM_COUNT && !status; stream++)
        if (tensor->streams[stream])
            status = park(spool, tensor->streams[stream], run, &streams[stream], err);
    wb_turn_end(&turn);
    if (!status)
        return wb_tensor_new(tensor->name, &tensor->form, streams, parked, err);
    for (int stream = 0; stream < WB_STREAM_COUNT; stream++)
        wb_source_release(streams[stream]);
    return wb_tensor_blame(tensor, err);
}

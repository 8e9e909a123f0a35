/* Rounding to a few bits can erase a light fine-tune, so a merge measures what is left of it. */
#include <math.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "os/parallel.h"
#include "write/plan.h"

enum { TILE = 32 * 1024 };

typedef struct survival {
    const wb_tensor *tensors[3]; /* before the update, after it, and as stored */
    struct sums {
        double kept, whole;
    } * sums; /* one for each tile, so that the total does not depend on the threads */
} survival;

static wb_status measure_tile(void *context, uint64_t index, void *scratch, wb_error *err) {
    const survival *job = context;
    size_t count = wb_min(TILE, job->tensors[0]->size - index * TILE);
    float(*values)[TILE] = scratch;
    for (size_t i = 0; i < WB_COUNT(job->tensors); i++)
        WB_TRY(wb_tensor_values(job->tensors[i], index * TILE, count, values[i], err));
    struct sums sums = {0, 0};
    for (size_t i = 0; i < count; i++) {
        double update = (double)values[1][i] - values[0][i];
        sums.kept += ((double)values[2][i] - values[0][i]) * update;
        sums.whole += update * update;
    }
    job->sums[index] = sums;
    return WB_OK;
}

wb_status wb_measure_survival(const wb_tensor *merged, const wb_tensor *stored, const wb_run *run,
                              double *out, wb_error *err) {
    *out = NAN;
    if (!merged->unadapted || !wb_form_same_shape(&merged->unadapted->form, &merged->form))
        return WB_OK;
    survival job = {{merged->unadapted, merged->unrounded ? merged->unrounded : merged, stored},
                    NULL};
    for (size_t i = 0; i < WB_COUNT(job.tensors); i++)
        WB_TRY(
            wb_tensor_prepare_values(job.tensors[i], &(wb_pass){.run = run, .check = true}, err));
    uint64_t tiles = wb_div_up(merged->size, TILE);
    job.sums = calloc(tiles + 1, sizeof *job.sums);
    if (!job.sums)
        return wb_fail_memory(err);
    wb_status status = wb_parallel_for(
        &(wb_job){measure_tile, &job, tiles, sizeof(float[3][TILE]), wb_tensor_nbytes(stored)}, run,
        err);
    struct sums total = {0, 0};
    for (uint64_t i = 0; i < tiles; i++) {
        total.kept += job.sums[i].kept;
        total.whole += job.sums[i].whole;
    }
    free(job.sums);
    if (total.whole > 0)
        *out = total.kept / total.whole;
    return status ? wb_tensor_blame(merged, err) : WB_OK;
}

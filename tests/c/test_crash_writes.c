/* Files, sets of shards and folders, written under every fault and power cut that the simulator can
 * make: what opens is all of the old model or all of the new, and never a mix of the two. */
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/text.h"
#include "check.h"
#include "simulator.h"
#include "workspace.h"

enum { TENSORS = 3, ELEMENTS = 64, TENSOR_SIZE = ELEMENTS * sizeof(float) };
enum { NOTHING, OLD, NEW }; /* also the value of every weight */

#define POOLING "1_Pooling/config.json"
#define HK_FILES                                                                 \
    {                                                                            \
        "m.hk", "m.hk.index.json", "m-00001-of-00002.hk", "m-00002-of-00002.hk", \
            "m-00001-of-00003.hk", "m-00002-of-00003.hk", "m-00003-of-00003.hk"  \
    }
#define SHARDS(stem, extension) stem "-00001-of-00002" extension, stem "-00002-of-00002" extension

typedef struct scenario {
    const char *name;
    const char *written, *opened; /* the paths that are given */
    int old_shards, new_shards;   /* 0: there is no old model */
    bool has_history;             /* the model is converted onto itself, and keeps its one record */
    bool may_break;               /* its files are replaced one by one, so it may open as neither */
    const char *files[WATCHED];
} scenario;

static const scenario scenarios[] = {
    {"a new file", "m.hk", "m.hk", 0, 1, false, false, HK_FILES},
    {"a file over a file", "m.hk", "m.hk", 1, 1, false, false, HK_FILES},
    {"a new set", "m.hk", "m.hk", 0, 3, false, false, HK_FILES},
    {"a set over a file", "m.hk", "m.hk", 1, 2, false, false, HK_FILES},
    {"a set over a smaller one", "m.hk", "m.hk", 2, 3, false, false, HK_FILES},
    {"a set over its like", "m.hk", "m.hk", 3, 3, false, true, HK_FILES},
    {"a history into a set", "m.hk", "m.hk", 1, 2, true, false, HK_FILES},
    {"a history into its like", "m.hk", "m.hk", 2, 2, true, false, HK_FILES},
    {"a GGUF set over its like",
     "m.gguf",
     "m-00001-of-00002.gguf",
     2,
     2,
     false,
     true,
     {SHARDS("m", ".gguf")}},
    {"a folder over its like",
     ".",
     ".",
     2,
     2,
     false,
     true,
     {SHARDS("model", ".safetensors"), "model.safetensors.index.json", "modules.json", POOLING}},
    {"a whole folder over shards",
     ".",
     ".",
     2,
     1,
     false,
     false,
     {SHARDS("model", ".safetensors"), "model.safetensors.index.json", "model.safetensors",
      "modules.json", POOLING}},
};

static const wb_run serial = {.threads = 1};

static struct {
    const scenario *scenario;
    char paths[WATCHED][PATH_MAX + 64];
    wb_buffer before;
    bool acknowledged;
    unsigned images, violations;
    wb_error violation;
} trial;

/* ---- Writing -------------------------------------------------------------------------------- */

static wb_model *model_of(int value) {
    static float values[NEW + 1][TENSORS][ELEMENTS];
    wb_error err;
    wb_model *model;
    CHECK_OK(wb_model_new(NULL, &model, &err));
    for (int i = 0; i < TENSORS; i++) {
        wb_tensor *tensor;
        for (int at = 0; at < ELEMENTS; at++)
            values[value][i][at] = (float)value;
        CHECK_OK(wb_tensor_wrap((wb_memory){.data = values[value][i], .size = TENSOR_SIZE},
                                wb_encoding_at(0), 1, (uint64_t[]){ELEMENTS}, &tensor, &err));
        CHECK_OK(wb_model_add(model, (wb_str){&"abc"[i], 1}, tensor, &err));
        wb_tensor_release(tensor);
    }
    wb_value file = wb_value_from_text(WB_TYPE_BYTES, wb_cstr(value == OLD ? "[1]" : "[2]"));
    CHECK_OK(wb_model_set(model, WB_FILES, wb_cstr("modules.json"), &file, &err));
    CHECK_OK(wb_model_set(model, WB_FILES, wb_cstr(POOLING), &file, &err));
    return model;
}

static wb_status write_shards(const wb_model *model, int count, wb_error *err) {
    wb_write_options options = {.overwrite = true, .run = serial};
    options.max_shard_size = (uint64_t)(TENSORS + 1 - count) * TENSOR_SIZE;
    return wb_write(model, trial.scenario->written, &options, NULL, err);
}

static wb_status convert_onto_itself(wb_error *err) {
    wb_model *model;
    WB_TRY(wb_open(trial.scenario->opened, NULL, &model, err));
    wb_status status = write_shards(model, trial.scenario->new_shards, err);
    wb_model_release(model);
    return status;
}

/* ---- Judging -------------------------------------------------------------------------------- */

static wb_status read_value(const wb_model *model, int *out, wb_error *err) {
    CHECK(wb_model_count(model) == TENSORS);
    for (size_t i = 0; i < TENSORS; i++) {
        float values[ELEMENTS];
        WB_TRY(wb_tensor_read(wb_model_tensor(model, i), 0, ELEMENTS, wb_encoding_at(0), values,
                              &serial, err));
        *out = i ? *out : (int)values[0];
        for (int at = 0; at < ELEMENTS; at++)
            if (values[at] != (float)*out || *out == NOTHING)
                return wb_fail(err, WB_ERR_CHECKSUM, "a mix of two models opened");
    }
    return WB_OK;
}

static wb_status check_history(wb_error *err) {
    wb_log *log;
    WB_TRY(wb_lineage_log(trial.scenario->opened, NULL, &serial, &log, NULL, err));
    bool kept = wb_log_record(log, 0) != NULL;
    wb_log_free(log);
    return kept ? WB_OK : wb_fail(err, WB_ERR_LINEAGE, "the history is lost");
}

static wb_status judge(bool must_be_new, wb_error *err) {
    const scenario *which = trial.scenario;
    wb_model *model;
    int value = NOTHING;
    if (wb_open(which->opened, NULL, &model, err))
        return must_be_new || (which->old_shards && !which->may_break) ? err->status : WB_OK;
    const wb_value *pooling = wb_model_lookup(model, WB_FILES, wb_cstr(POOLING));
    bool files_are_new = pooling ? wb_str_is(pooling->data, "[2]") : which->written[0] != '.';
    wb_status status = read_value(model, &value, err);
    wb_model_release(model);
    WB_TRY(status);
    if (which->has_history)
        return check_history(err);
    if (must_be_new && (value != NEW || !files_are_new))
        return wb_fail(err, WB_ERR_FORMAT, "the old model came back");
    return WB_OK;
}

static void inspect(const bytes files[WATCHED], bool ended) {
    wb_error err;
    if (trial.violations)
        return;
    trial.images++;
    CHECK(chdir("../image") == 0);
    for (size_t i = 0; i < WATCHED && trial.scenario->files[i]; i++)
        write_whole(trial.scenario->files[i], files[i]);
    if (judge(ended && trial.acknowledged, &err)) {
        trial.violations++;
        trial.violation = err;
    }
    CHECK(chdir("../model") == 0);
}

/* ---- Running a scenario --------------------------------------------------------------------- */

static void check_no_litter(void) {
    wb_buffer all = workspace_save();
    CHECK(wb_str_find(wb_buffer_str(&all), ".weightbox-") == SIZE_MAX);
    wb_buffer_free(&all);
}

/* Whether the fault came about. */
static bool run(fault kind, unsigned at, bool like_nfs) {
    const scenario *which = trial.scenario;
    simulation how = {.fault = kind, .at = at, .inspect = inspect, .like_nfs = like_nfs};
    how.exhaustive = kind == FAULT_NONE || kind == FAULT_NO_SYNC;
    for (size_t i = 0; i < WATCHED && which->files[i]; i++)
        how.paths[i] = trial.paths[i];
    wb_error err = {0};
    wb_model *model = model_of(NEW);
    workspace_restore(&trial.before);
    trial.violations = 0;
    simulator_start(how);
    trial.acknowledged =
        WB_OK == (which->has_history ? convert_onto_itself(&err)
                                     : write_shards(model, which->new_shards, &err));
    bool faulted = simulator_stop();
    wb_model_release(model);
    CHECK_THAT(!trial.violations || kind == FAULT_NO_SYNC, "%s, fault %d at %u: %s", which->name,
               kind, at, trial.violation.message);
    CHECK_THAT(trial.acknowledged || (faulted && kind != FAULT_EINTR && kind != FAULT_SHORT),
               "%s, fault %d at %u: %s", which->name, kind, at, err.message);
    check_no_litter();
    return faulted;
}

static void prepare(const scenario *which) {
    wb_error err;
    char here[PATH_MAX];
    trial.scenario = which;
    trial.images = 0;
    workspace_restore(&(wb_buffer){0});
    CHECK(mkdir("model", 0777) == 0 && mkdir("image", 0777) == 0);
    CHECK(mkdir("image/1_Pooling", 0777) == 0 && chdir("model") == 0 && getcwd(here, sizeof here));
    for (size_t i = 0; i < WATCHED && which->files[i]; i++)
        snprintf(trial.paths[i], sizeof trial.paths[i], "%s/%s", here, which->files[i]);
    wb_model *old = model_of(OLD);
    if (which->old_shards)
        CHECK_OK(write_shards(old, which->old_shards, &err));
    wb_model_release(old);
    if (which->has_history)
        CHECK_OK(wb_lineage_append_bytes(which->opened, wb_cstr("kept"), NULL, NULL, NULL, &err));
    trial.before = workspace_save();
}

static void test_scenario(const scenario *which) {
    unsigned faults = 0, syncs = 0, caught = 0;
    prepare(which);
    for (int like_nfs = 0; like_nfs <= 1; like_nfs++) {
        run(FAULT_NONE, 0, like_nfs);
        for (fault kind = FAULT_ONCE; kind < FAULT_NO_SYNC; kind++)
            for (unsigned at = 0; run(kind, at, like_nfs); at++)
                faults++;
    }
    for (; run(FAULT_NO_SYNC, syncs, false); syncs++)
        caught += trial.violations;
    printf("%-28s %4u faults, %5u images, %u of %u missing syncs caught\n", which->name, faults,
           trial.images, caught, syncs);
    CHECK(caught >= (unsigned)which->new_shards);
    wb_buffer_free(&trial.before);
    CHECK(chdir("..") == 0);
}

int main(void) {
    workspace_enter();
    for (size_t i = 0; i < WB_COUNT(scenarios); i++)
        test_scenario(&scenarios[i]);
    workspace_leave();
    return 0;
}

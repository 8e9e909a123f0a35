/* Every edit of a history, under every fault and every power cut that the simulator can make: the
 * records, head and metadata are each the old or the new, and the file takes the next append. */
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/bytes.h"
#include "check.h"
#include "os/path.h"
#include "simulator.h"

enum { ROWS = 24, COLUMNS = 40, RANK = 2 };

static char folder[PATH_MAX], model_path[PATH_MAX + 16], saved_path[PATH_MAX + 32];
static char image_path[PATH_MAX + 16], image_saved_path[PATH_MAX + 32];
static wb_tensor *weights, *tuned, *factor_a, *factor_b, *odd_bytes;
static const wb_run serial = {.threads = 1};

/* ---- The edits ------------------------------------------------------------------------------ */

static wb_ref number(int64_t generation) {
    return (wb_ref){.kind = WB_REF_NUMBER, .generation = generation};
}

static wb_status lora_on(const char *path, int64_t parent, wb_error *err) {
    wb_op op = wb_op_lora(wb_cstr("w"), factor_a, factor_b, NULL, false);
    wb_append_options options = {.on = number(parent), .name = wb_cstr("lora"), .run = serial};
    wb_log *log;
    wb_report *report;
    WB_TRY(wb_lineage_append(path, &op, 1, &options, &log, &report, err));
    wb_log_free(log);
    wb_report_free(report);
    return WB_OK;
}

static wb_status append_lora(wb_error *err) {
    return lora_on(model_path, 0, err);
}

static wb_status delta(bool uncompressed, wb_error *err) {
    wb_value value = wb_value_from_int(WB_TYPE_I64, 7);
    wb_op ops[] = {{.kind = WB_OP_DELTA, .target = wb_cstr("w"), .a = tuned},
                   {.kind = WB_OP_METADATA, .target = wb_cstr("steps"), .value = &value}};
    wb_append_options options = {
        .kind = "delta_patch", .uncompressed = uncompressed, .run = serial};
    return wb_lineage_append(model_path, ops, WB_COUNT(ops), &options, NULL, NULL, err);
}

static wb_status append_delta(wb_error *err) {
    return delta(false, err);
}

static wb_status append_bytes(wb_error *err) {
    wb_append_options options = {.kind = "code_eval", .run = serial};
    return wb_lineage_append_bytes(model_path, wb_cstr("passed"), &options, NULL, NULL, err);
}

static wb_status roll_to_1(wb_error *err) {
    return wb_lineage_rollback(model_path, number(1), false, &serial, NULL, err);
}

static wb_status roll_to_4(wb_error *err) {
    return wb_lineage_rollback(model_path, number(4), false, &serial, NULL, err);
}

static wb_status roll_to_base(wb_error *err) {
    return wb_lineage_rollback(model_path, number(0), false, &serial, NULL, err);
}

static wb_status discard_to_2(wb_error *err) {
    return wb_lineage_rollback(model_path, number(2), true, &serial, NULL, err);
}

static wb_status discard_all(wb_error *err) {
    return wb_lineage_rollback(model_path, number(0), true, &serial, NULL, err);
}

static wb_status drop_1_and_2(wb_error *err) {
    return wb_lineage_drop(model_path, (wb_ref[]){number(1), number(2)}, 2, &serial, NULL, err);
}

static wb_status repair(wb_error *err) {
    return wb_lineage_repair(model_path, &serial, NULL, err);
}

static wb_status set_metadata(wb_error *err) {
    wb_value value = wb_value_from_text(WB_TYPE_STRING, wb_cstr("edited"));
    return wb_set_metadata(model_path, &(wb_update){wb_cstr("note"), &value}, 1, &serial, NULL,
                           err);
}

/* ---- The files that they start from --------------------------------------------------------- */

/* Its size is no multiple of 8, so the first append has to pad it. */
static void bare(void) {
    wb_error err;
    wb_model *model;
    CHECK_OK(wb_model_new(NULL, &model, &err));
    CHECK_OK(wb_model_add(model, wb_cstr("w"), weights, &err));
    CHECK_OK(wb_model_add(model, wb_cstr("odd"), odd_bytes, &err));
    CHECK_OK(wb_write(model, model_path, &(wb_write_options){.discard_history = true}, NULL, &err));
    wb_model_release(model);
}

static void five_records(void) {
    wb_error err;
    bare();
    CHECK_OK(append_lora(&err));
    CHECK_OK(append_delta(&err));
    CHECK_OK(append_bytes(&err));
    CHECK_OK(append_lora(&err));
    CHECK_OK(lora_on(model_path, 4, &err));
}

static void bare_and_sealed(void) {
    wb_error err;
    bare();
    CHECK_OK(wb_seal(model_path, NULL, &err));
}

static void sealed(void) {
    wb_error err;
    five_records();
    CHECK_OK(wb_seal(model_path, NULL, &err));
}

static void rolled_back(void) {
    wb_error err;
    five_records();
    CHECK_OK(roll_to_base(&err));
    CHECK_OK(roll_to_1(&err));
}

/* Head is 4, and of the others only 1 is active. */
static void rolled_forward(void) {
    wb_error err;
    rolled_back();
    CHECK_OK(roll_to_4(&err));
}

static void cut_short(void) {
    five_records();
    bytes file = read_whole(model_path);
    file.size -= 100;
    write_whole(model_path, file);
    free(file.data);
}

/* Flips a byte of the payload of the record with this name that comes after `skipped` others. */
static void damage_lora(int skipped) {
    five_records();
    bytes file = read_whole(model_path);
    char *name = file.data;
    for (int i = 0; i <= skipped; i++) {
        name = memmem(name + 1, file.size - (size_t)(name + 1 - file.data), "lora", 4);
        CHECK(name);
    }
    name[1000] ^= 1;
    write_whole(model_path, file);
    free(file.data);
}

static void damaged_early(void) {
    damage_lora(0);
}

static void damaged_last(void) {
    damage_lora(2);
}

typedef struct scenario {
    const char *name;
    void (*prepare)(void);
    wb_status (*edit)(wb_error *err);
    bool undone;          /* a single failure leaves the very same bytes */
    unsigned spare_syncs; /* how many of its syncs the others make up for */
} scenario;

static const scenario scenarios[] = {
    {"first append", bare, append_lora, true, 0},
    {"first append, sealed", bare_and_sealed, append_lora, true, 0},
    {"append", five_records, append_lora, true, 0},
    {"append a delta", five_records, append_delta, true, 0},
    {"append bytes, sealed", sealed, append_bytes, true, 0},
    {"append after a torn tail", cut_short, append_lora, false, 0},
    /* The target's flag is set already, so its sync has nothing to do. */
    {"roll back", five_records, roll_to_1, false, 1},
    {"roll back to the base, sealed", sealed, roll_to_base, false, 0},
    {"roll forward", rolled_back, roll_to_4, false, 0},
    {"discard to an inactive record", rolled_forward, discard_to_2, false, 0},
    {"discard all", five_records, discard_all, false, 0},
    {"drop", five_records, drop_1_and_2, false, 0},
    /* Clearing the copy's seal syncs it, just before it is synced to be renamed. */
    {"drop, sealed", sealed, drop_1_and_2, false, 2},
    {"repair a torn tail", cut_short, repair, false, 0},
    {"repair the last record", damaged_last, repair, false, 0},
    {"repair an early record", damaged_early, repair, false, 0},
    {"set metadata", five_records, set_metadata, false, 0},
};

/* ---- Judging a file ------------------------------------------------------------------------- */

enum { RECORDS, HEAD, METADATA, HAS_APPENDIX, PARTS };

typedef struct outline {
    char parts[PARTS][1024];
} outline;

static struct {
    const scenario *scenario;
    bytes original, saved;
    outline old, new;
    bool acknowledged;
    unsigned images, violations;
    wb_error violation;
} trial;

static wb_status outline_of(const char *path, outline *out, wb_error *err) {
    wb_log *log;
    wb_model *base;
    const wb_record *record;
    *out = (outline){0};
    WB_TRY(wb_lineage_log(path, NULL, NULL, &log, NULL, err));
    for (size_t i = 0, used = 0; (record = wb_log_record(log, i)); i++) {
        /* An opaque record's id covers its time. */
        used +=
            (size_t)snprintf(out->parts[RECORDS] + used, 100, "%u %s %.16s; ", record->generation,
                             record->kind, record->foreign ? "" : record->id);
        if (record->head)
            snprintf(out->parts[HEAD], sizeof out->parts[HEAD], "%u", record->generation);
    }
    wb_log_free(log);
    WB_TRY(wb_open(path, NULL, &base, err));
    const wb_value *note = wb_model_lookup(base, WB_METADATA, wb_cstr("note"));
    const wb_value *offset = wb_model_lookup(base, WB_HEADER, wb_cstr("appendix_offset"));
    CHECK(offset);
    if (note)
        snprintf(out->parts[METADATA], sizeof out->parts[METADATA], "%.*s", WB_SHOW(note->data));
    out->parts[HAS_APPENDIX][0] = offset->bits ? 'y' : 'n';
    wb_model_release(base);
    return WB_OK;
}

static wb_status verify(const char *path, bool may_be_torn, wb_error *err) {
    wb_report *report;
    const wb_note *note;
    wb_status status = wb_verify(path, &(wb_verify_options){.run = serial}, &report, err);
    WB_TRY(status);
    for (size_t i = 0; (note = wb_report_note(report, i)); i++)
        if (note->kind == WB_NOTE_PROBLEM && !(may_be_torn && strstr(note->text, "torn tail")))
            status = wb_fail(err, WB_ERR_CHECKSUM, "verify: %s", note->text);
    wb_report_free(report);
    return status;
}

static bool same_bytes(bytes a, bytes b) {
    return a.data && b.data && a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static wb_status compare_outline(const outline *found, bool must_be_new, wb_error *err) {
    for (int part = 0; part < PARTS; part++) {
        const char *text = found->parts[part];
        bool either = part == HAS_APPENDIX || strcmp(text, trial.old.parts[part]) == 0;
        if (strcmp(text, trial.new.parts[part]) != 0 && (must_be_new || !either))
            return wb_fail(err, WB_ERR_LINEAGE, "found '%s', between '%s' and '%s'", text,
                           trial.old.parts[part], trial.new.parts[part]);
    }
    return WB_OK;
}

/* Nothing of a record may be left behind where no edit can reach it. */
static wb_status check_no_leftovers(wb_error *err) {
    WB_TRY(wb_lineage_rollback(image_path, number(0), true, &serial, NULL, err));
    bytes file = read_whole(image_path);
    bool ends_with_base = file.size % 128 == 8 && memcmp(file.data + file.size - 8, "odd", 3) == 0;
    free(file.data);
    return ends_with_base ? WB_OK : wb_fail(err, WB_ERR_FORMAT, "bytes are left after the base");
}

static wb_status judge(const bytes files[WATCHED], bool must_be_new, wb_error *err) {
    outline found;
    bool repairing = trial.scenario->edit == repair;
    write_whole(image_path, files[0]);
    WB_TRY(outline_of(image_path, &found, err));
    WB_TRY(compare_outline(&found, must_be_new, err));
    if (repairing && !same_bytes(files[0], trial.original) && !same_bytes(files[1], trial.saved))
        return wb_fail(err, WB_ERR_FORMAT, "bytes were cut before they were saved");
    if (repairing && !must_be_new)
        WB_TRY(wb_lineage_repair(image_path, &serial, NULL, err));
    remove(image_saved_path);
    WB_TRY(verify(image_path, !must_be_new, err));
    WB_TRY(lora_on(image_path, 0, err));
    WB_TRY(verify(image_path, false, err));
    return check_no_leftovers(err);
}

static void inspect(const bytes files[WATCHED], bool ended) {
    wb_error err;
    bool untouched = same_bytes(files[0], trial.original),
         must_be_new = ended && trial.acknowledged;
    trial.images++;
    if (!trial.violations && (must_be_new || !untouched) && judge(files, must_be_new, &err)) {
        trial.violations++;
        trial.violation = err;
    }
}

/* ---- Running a scenario --------------------------------------------------------------------- */

static void check_no_litter(void) {
    wb_error err;
    wb_arena arena = {0};
    wb_listing listing;
    CHECK_OK(wb_folder_list(&arena, folder, &listing, &err));
    for (size_t i = 0; i < listing.count; i++)
        CHECK_THAT(!strstr(listing.names[i], ".tmp"), "%s is left behind", listing.names[i]);
    wb_arena_free(&arena);
}

/* Whether the fault came about. */
static bool run(fault kind, unsigned at) {
    wb_error err = {0};
    write_whole(model_path, trial.original);
    remove(saved_path);
    trial.violations = 0;
    bool exhaustive = kind == FAULT_NONE || kind == FAULT_NO_SYNC;
    simulator_start(
        (simulation){{model_path, saved_path}, kind, at, inspect, .exhaustive = exhaustive});
    trial.acknowledged = trial.scenario->edit(&err) == WB_OK;
    bool faulted = simulator_stop();
    const char *name = trial.scenario->name;
    CHECK_THAT(!trial.violations || kind == FAULT_NO_SYNC, "%s, fault %d at %u: %s", name, kind, at,
               trial.violation.message);
    CHECK_THAT(trial.acknowledged || (faulted && kind != FAULT_EINTR && kind != FAULT_SHORT),
               "%s, fault %d at %u: %s", name, kind, at, err.message);
    if (!trial.acknowledged && trial.scenario->undone && kind != FAULT_FOR_GOOD) {
        bytes after = read_whole(model_path);
        CHECK_THAT(same_bytes(after, trial.original), "%s, fault %d at %u: the file changed", name,
                   kind, at);
        free(after.data);
    }
    check_no_litter();
    return faulted;
}

static void test_scenario(const scenario *which) {
    wb_error err;
    trial.scenario = which;
    trial.images = 0;
    remove(saved_path);
    which->prepare();
    trial.original = read_whole(model_path);
    CHECK_OK(outline_of(model_path, &trial.old, &err));
    CHECK_OK(which->edit(&err));
    CHECK_OK(outline_of(model_path, &trial.new, &err));
    trial.saved = read_whole(saved_path);

    unsigned faults = 0, syncs = 0, missed = 0;
    run(FAULT_NONE, 0);
    for (fault kind = FAULT_ONCE; kind < FAULT_NO_SYNC; kind++)
        for (unsigned at = 0; run(kind, at); at++)
            faults++;
    for (; run(FAULT_NO_SYNC, syncs); syncs++)
        missed += trial.violations == 0;
    printf("%-30s %4u faults, %5u images, %u of %u missing syncs caught\n", which->name, faults,
           trial.images, syncs - missed, syncs);
    CHECK(syncs > missed && missed == which->spare_syncs);
    free(trial.original.data);
    free(trial.saved.data);
}

/* Runs first, since a library that has been loaded stays. */
static void test_without_zstd(void) {
    wb_error err;
    bare();
    bytes before = read_whole(model_path);
    simulator_hides_libraries = true;
    CHECK(delta(false, &err) == WB_ERR_UNSUPPORTED && strstr(err.message, "install libzstd1"));
    bytes after = read_whole(model_path);
    CHECK(same_bytes(before, after));
    CHECK_OK(delta(true, &err));
    CHECK_OK(verify(model_path, false, &err));
    simulator_hides_libraries = false;
    free(before.data);
    free(after.data);
}

static wb_tensor *matrix(uint64_t rows, uint64_t columns, uint64_t seed) {
    wb_error err;
    const wb_encoding *f32;
    wb_tensor *tensor;
    float *values = malloc(rows * columns * sizeof *values);
    CHECK(values);
    for (size_t i = 0; i < rows * columns; i++)
        values[i] = (float)(random_next(&seed) % 2001) / 1000 - 1;
    CHECK_OK(wb_encoding_find("f32", &f32, &err));
    CHECK_OK(wb_tensor_wrap((wb_memory){values, rows * columns * sizeof *values, free, values}, f32,
                            2, (uint64_t[]){rows, columns}, &tensor, &err));
    return tensor;
}

static void make_paths(void) {
    /* Memory is quicker for some ten thousand small files. */
    char in_memory[] = "/dev/shm/weightbox-XXXXXX", here[] = "weightbox-XXXXXX";
    const char *name = mkdtemp(in_memory) ? in_memory : mkdtemp(here);
    CHECK(name && realpath(name, folder));
    snprintf(model_path, sizeof model_path, "%s/model.hk", folder);
    snprintf(saved_path, sizeof saved_path, "%s.cut-1", model_path);
    snprintf(image_path, sizeof image_path, "%s/image.hk", folder);
    snprintf(image_saved_path, sizeof image_saved_path, "%s.cut-1", image_path);
}

int main(void) {
    wb_error err;
    const wb_encoding *uint8;
    make_paths();
    weights = matrix(ROWS, COLUMNS, 1);
    tuned = matrix(ROWS, COLUMNS, 2);
    factor_a = matrix(RANK, COLUMNS, 3);
    factor_b = matrix(ROWS, RANK, 4);
    CHECK_OK(wb_encoding_find("uint8", &uint8, &err));
    CHECK_OK(wb_tensor_wrap((wb_memory){.data = "odd", .size = 3}, uint8, 1, (uint64_t[]){3},
                            &odd_bytes, &err));
    test_without_zstd();
    for (size_t i = 0; i < WB_COUNT(scenarios); i++)
        test_scenario(&scenarios[i]);
    remove(model_path);
    remove(saved_path);
    remove(image_path);
    CHECK(rmdir(folder) == 0);
    return 0;
}

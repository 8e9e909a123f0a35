/* Sealing a model seals each of its files. */
#include "formats/hk/edit.h"
#include "model/model.h"
#include "os/lock.h"
#include "os/path.h"

static wb_status seal_file(const char *path, const wb_run *run, wb_error *err) {
    wb_arena arena = {0};
    wb_lock *lock = NULL;
    wb_status status = wb_path_for_writing(&arena, path, &path, err);
    if (!status)
        status = wb_lock_take(path, WB_LOCK_EDIT, run, &lock, err);
    if (!status)
        status = wb_hk_seal(lock->file, run, err);
    wb_lock_release(lock);
    wb_arena_free(&arena);
    return status;
}

wb_status wb_seal(const char *path, const wb_run *run, wb_error *err) {
    wb_model *model;
    const wb_model *part;
    wb_status status = WB_OK;
    WB_TRY(wb_open(path, &(wb_open_options){.run = run ? *run : (wb_run){0}}, &model, err));
    for (size_t i = 0; !status && (part = wb_model_part(model, i)); i++)
        status = seal_file(part->file->file->path, run, err);
    wb_model_release(model);
    return status;
}

/* A write without `names` keeps the tensors' names, and a loss says when that cannot run. */
#include <string.h>

#include "check.h"
#include "weightbox.h"
#include "workspace.h"

static wb_error err;

static wb_model *open_model(const char *path) {
    wb_model *model;
    CHECK_OK(wb_open(path, NULL, &model, &err));
    return model;
}

/* Gives the value that a loss advises for `names`, or "". */
static const char *convert(const char *from, const char *to, const char *names) {
    static char advised[8];
    wb_model *source = open_model(from);
    wb_report *report;
    const wb_note *note;
    CHECK_OK(wb_write(source, to, &(wb_write_options){.names = names}, &report, &err));
    advised[0] = '\0';
    for (size_t i = 0; (note = wb_report_note(report, i)); i++)
        if (note->kind == WB_NOTE_LOSS && note->hint.option &&
            strcmp(note->hint.option, "names") == 0)
            snprintf(advised, sizeof advised, "%s", note->hint.value);
    wb_report_free(report);
    wb_model_release(source);
    return advised;
}

static bool holds(const char *path, const char *name) {
    wb_model *model = open_model(path);
    bool found = wb_model_find(model, wb_cstr(name)) != NULL;
    wb_model_release(model);
    return found;
}

int main(void) {
    workspace_enter();
    CHECK(strcmp(convert(LLAMA, "kept.gguf", NULL), "gguf") == 0);
    CHECK(holds("kept.gguf", "model.norm.weight"));
    CHECK(strcmp(convert(LLAMA, "m.gguf", "gguf"), "") == 0);
    CHECK(holds("m.gguf", "output_norm.weight"));

    CHECK(strcmp(convert("m.gguf", "kept", NULL), "hf") == 0);
    CHECK(holds("kept", "output_norm.weight"));
    CHECK(strcmp(convert("m.gguf", "back", "hf"), "") == 0);
    CHECK(holds("back", "model.norm.weight"));

    CHECK(strcmp(convert(LLAMA, "m.hk", NULL), "") == 0);
    workspace_leave();
    return 0;
}

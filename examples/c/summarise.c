/* Lists a model's tensors with their first values, and optionally converts it.
 *
 *     cc summarise.c $(pkg-config --cflags --libs weightbox) -o summarise
 *     ./summarise model.gguf [output.hk [encoding]]
 */
#include <inttypes.h>
#include <stdio.h>

#include <weightbox.h>

static wb_status print_tensor(const wb_tensor *tensor, const wb_encoding *f32, wb_error *err) {
    wb_tensor_info info = wb_tensor_describe(tensor);
    wb_encoding_info encoding = wb_encoding_describe(info.encoding);
    float values[4];
    uint64_t count = !encoding.decodes ? 0 : info.size < 4 ? info.size : 4;
    if (count && wb_tensor_read(tensor, 0, count, f32, values, NULL, err))
        return err->status;
    /* A name from a file may hold anything, terminal escapes included. */
    for (size_t i = 0; i < info.name.size; i++)
        putchar(info.name.data[i] >= ' ' && info.name.data[i] <= '~' ? info.name.data[i] : '?');
    printf(" %s %" PRIu64 ":", encoding.name, info.size);
    for (uint64_t i = 0; i < count; i++)
        printf(" %g", values[i]);
    putchar('\n');
    return WB_OK;
}

static wb_status convert(const wb_model *model, const char *path, const char *encoding,
                         wb_error *err) {
    wb_write_options options = {.encoding = encoding};
    wb_report *report;
    if (wb_write(model, path, &options, &report, err))
        return err->status;
    const wb_note *note;
    for (size_t i = 0; (note = wb_report_note(report, i)); i++)
        if (note->kind == WB_NOTE_LOSS || note->kind == WB_NOTE_FALLBACK)
            fprintf(stderr, "%s\n", note->text);
    wb_report_free(report);
    return WB_OK;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fputs("usage: summarise MODEL [OUTPUT [ENCODING]]\n", stderr);
        return 2;
    }
    const wb_encoding *f32;
    wb_model *model = NULL;
    wb_error err;
    bool failed = wb_encoding_find("f32", &f32, &err) || wb_open(argv[1], NULL, &model, &err);
    for (size_t i = 0; !failed && i < wb_model_count(model); i++)
        failed = print_tensor(wb_model_tensor(model, i), f32, &err);
    if (!failed && argc > 2)
        failed = convert(model, argv[2], argv[3], &err);
    if (failed)
        fprintf(stderr, "%s\n", err.message);
    wb_model_release(model);
    return failed;
}

#include "open/formats.h"

#include "base/bytes.h"
#include "base/text.h"
#include "os/path.h"

/* safetensors comes last, as it has no magic. */
static const wb_format *const formats[] = {&wb_format_hk, &wb_format_p64, &wb_format_gguf,
                                           &wb_format_pytorch, &wb_format_safetensors};

const wb_format *wb_format_named(const char *name) {
    for (size_t i = 0; i < WB_COUNT(formats); i++)
        if (wb_str_is_caseless(wb_cstr(name), formats[i]->name))
            return formats[i];
    return NULL;
}

const wb_format *wb_format_recognise(wb_str head) {
    for (size_t i = 0; i < WB_COUNT(formats); i++)
        if (formats[i]->recognises(head))
            return formats[i];
    return NULL;
}

/* Model names are full of dots, as in "Qwen2.5-0.5B" and "tuned-v0.1": those start no extension. */
static const char *extension_of(const char *path) {
    const char *name = wb_path_name(path), *dot = strrchr(name, '.');
    if (!dot || dot == name)
        return NULL;
    char first = (char)(dot[1] | 0x20);
    return first >= 'a' && first <= 'z' && !strpbrk(dot, "-_") ? dot + 1 : NULL;
}

static bool names_pytorch(const char *name) {
    static const char *const names[] = {"pytorch", "bin", "pt", "pth", "ckpt"};
    for (size_t i = 0; i < WB_COUNT(names); i++)
        if (wb_str_is_caseless(wb_cstr(name), names[i]))
            return true;
    return false;
}

wb_status wb_output_format(const char *path, const char *format, const char **out, wb_error *err) {
    const char *name = format ? format : extension_of(path);
    const wb_format *found = name ? wb_format_named(name) : NULL;
    if (found && found->write)
        *out = found->name;
    else if (format ? wb_str_is_caseless(wb_cstr(format), "folder")
                    : !name || wb_path_is_folder(path))
        *out = "folder";
    else if (names_pytorch(name))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "%s: PyTorch checkpoints are read, never written: write a .safetensors "
                       "file, which safetensors.torch.load_file reads, or a folder (a name without "
                       "an extension), which transformers reads",
                       path);
    else if (!format && wb_str_ends_with(wb_cstr(path), ".index.json"))
        return wb_fail_hint(
            err, WB_ERR_ARGUMENT, WB_HINT("max_shard_size", NULL),
            "%s: that is the name of an index: leave .index.json out, and for a set pass", path);
    else
        return wb_fail_hint(err, WB_ERR_ARGUMENT, WB_HINT("format", "folder"),
                            "%s: unknown %s '%s': use hk, p64, gguf or safetensors. For a folder, "
                            "use a name without an extension, or pass",
                            path, format ? "format" : "extension", name);
    return WB_OK;
}

#define PLAIN_PICKLE                                                                            \
    "a plain pickle, not a checkpoint of torch.save: if you trust it, load it with pickle and " \
    "pass its arrays to save"
#define OLDER_PYTORCH                                                                          \
    "a PyTorch checkpoint in the format from before torch 1.6, which is not read: rewrite it " \
    "with torch.save(torch.load(old, weights_only=True), new)"
#define LEGACY_GGML "a legacy GGML file, from before GGUF: convert it with llama.cpp's scripts"
#define WEB_PAGE \
    "an HTML or XML page, probably an error saved by a failed download: download it again"
#define COMPRESSED "a compressed file: unpack it first"

static const struct {
    const char *start, *verdict;
} lookalikes[] = {
    {"version https://git-lfs", "a git-lfs pointer, not the weights: run 'git lfs pull'"},
    {"\x80\2", PLAIN_PICKLE},
    {"\x80\3", PLAIN_PICKLE},
    {"\x80\4", PLAIN_PICKLE},
    {"\x80\5", PLAIN_PICKLE},
    {"lmgg", LEGACY_GGML},
    {"fmgg", LEGACY_GGML},
    {"tjgg", LEGACY_GGML},
    {"algg", LEGACY_GGML},
    {"ggml", LEGACY_GGML},
    {"ggjt", LEGACY_GGML},
    {"FUGG", "a GGUF in big-endian byte order: swap it with gguf-convert-endian"},
    {"Q42W", "a Q42W weight file, which P64 replaced: convert the model again from its source"},
    {"Q42", "a Q42 graph volume, which holds no weights: open the .p64 file beside it"},
    {"\x93NUMPY", "a NumPy array file: load it with numpy.load and pass the result to save"},
    {"\x89HDF", "an HDF5 file: export its weights as safetensors"},
    {"\x1F\x8B", COMPRESSED},
    {"\x28\xB5\x2F\xFD", COMPRESSED},
    {"<", WEB_PAGE},
};

/* Its first pickle, of any protocol, holds only this number. */
static bool is_older_pytorch(wb_str head) {
    return wb_str_starts_with(head, "\x80") &&
           wb_str_find(head, "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19") != SIZE_MAX;
}

wb_status wb_fail_unrecognised(wb_str head, wb_error *err) {
    if (head.size == 0)
        return wb_fail(err, WB_ERR_FORMAT,
                       "the file is empty (0 bytes): download or copy it again");
    if (is_older_pytorch(head))
        return wb_fail(err, WB_ERR_FORMAT, "this is " OLDER_PYTORCH);
    wb_str text = wb_str_starts_with(head, "\xEF\xBB\xBF") ? wb_str_after(head, 3) : head;
    while (text.size && text.data[0] && strchr(" \t\r\n", text.data[0]))
        text = wb_str_after(text, 1);
    for (size_t i = 0; i < WB_COUNT(lookalikes); i++)
        if (wb_str_starts_with(text, lookalikes[i].start))
            return wb_fail(err, WB_ERR_FORMAT, "this is %s", lookalikes[i].verdict);
    char start[17];
    wb_hex(head.data, wb_min(head.size, 8), start);
    return wb_fail(err, WB_ERR_FORMAT,
                   "not an HK, P64, GGUF, safetensors or PyTorch file: %s (it starts with %s)",
                   head.size < 9 ? "it is too short, perhaps cut" : "its magic is unknown", start);
}

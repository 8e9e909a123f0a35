/* weightbox: open, check, decode and write model-weight files.
 *
 * Conventions
 *  - A call that can fail returns a wb_status and fills the caller's wb_error (never NULL).
 *    Its output handles are set only on success.
 *  - Zero-initialise every options struct: zero is the default of each field, later ones too.
 *    A NULL options or wb_run pointer means all defaults.
 *  - Tensors and models are reference counted. A tensor keeps what it reads alive, so it may
 *    outlive its model. Functions named *_release or *_free accept NULL.
 *  - Tensors never change, and any number of threads may read one. So may they a model that
 *    nobody is adding to.
 *  - Shapes are in NumPy order: the last axis is contiguous. */
#ifndef WEIGHTBOX_H
#define WEIGHTBOX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WB_VERSION "0.2.0"

#ifdef WB_BUILD_SHARED
#define WB_API __attribute__((visibility("default")))
#else
#define WB_API
#endif

#ifdef __GNUC__
#define WB_CHECKED __attribute__((warn_unused_result))
#else
#define WB_CHECKED
#endif

/* ---- Errors, text and long calls ------------------------------------------------------------ */

typedef enum wb_status {
    WB_OK,
    WB_ERR_FORMAT,      /* the file is not what its format requires */
    WB_ERR_CHECKSUM,    /* stored bytes do not match their checksum */
    WB_ERR_UNSUPPORTED, /* valid, but it cannot be decoded or held by the target */
    WB_ERR_LINEAGE,     /* the history does not allow it */
    WB_ERR_IO,          /* a system call failed: see os_errno */
    WB_ERR_MEMORY,
    WB_ERR_ARGUMENT,
    WB_ERR_NOT_FOUND, /* no tensor of that name */
    WB_ERR_CANCELLED, /* the progress callback asked to stop */
    WB_ERR_DATA       /* a sound file holds values that the call cannot take, such as NaN */
} wb_status;

/* The option that a message ends by advising. The message spells it as Python does, in its last
 * `size` bytes, and another language can put its own spelling there. */
typedef struct wb_hint {
    const char *option; /* NULL if the message has no hint */
    const char *value;  /* "true", "false", a number or a word; NULL if it advises none */
    char tensor[200];   /* the one tensor that the value is for, or "" */
    size_t size;
} wb_hint;

typedef struct wb_error {
    wb_status status;
    int os_errno;
    char message[1024]; /* valid UTF-8, with control characters escaped */
    wb_hint hint;
    unsigned internal; /* the library's own */
} wb_error;

/* Bytes with a length: names from files may hold anything, NUL included. */
typedef struct wb_str {
    const char *data;
    size_t size;
} wb_str;

typedef struct wb_run {
    int threads; /* 0: the processors that this process may use, up to 16 */
    /* Called often, on the calling thread only; `total` is 0 while waiting for a lock.
     * Returning false cancels the call. */
    bool (*progress)(void *user, uint64_t done, uint64_t total);
    void *user;
} wb_run;

WB_API const char *wb_version(void);
/* "scalar", "avx2", "avx512" or "neon". The environment variable WEIGHTBOX_ISA caps it. */
WB_API const char *wb_isa(void);
/* Fails if WEIGHTBOX_ISA holds an unknown name, in which case the scalar kernels run. */
WB_API WB_CHECKED wb_status wb_isa_check(wb_error *err);
WB_API wb_str wb_cstr(const char *text);
/* Shell-style matching with *, ?, [a-z] or [!a-z], and {0-3,8} for a whole number. */
WB_API bool wb_glob_match(wb_str pattern, wb_str name);

/* ---- Encodings ------------------------------------------------------------------------------ */

typedef struct wb_encoding wb_encoding;

typedef struct wb_encoding_info {
    const char *name;
    const char *dtype;       /* NumPy's name for a dense type, else NULL */
    uint32_t block_elements; /* 0 where the size does not follow from the shape alone */
    uint32_t block_bytes;
    bool decodes, encodes;
} wb_encoding_info;

/* Any letter case is accepted. */
WB_API WB_CHECKED wb_status wb_encoding_find(const char *name, const wb_encoding **out,
                                             wb_error *err);
/* Walks the table, which starts with f32; NULL past its end. */
WB_API const wb_encoding *wb_encoding_at(size_t index);
WB_API wb_encoding_info wb_encoding_describe(const wb_encoding *encoding);

/* ---- Metadata values ------------------------------------------------------------------------ */

/* The first thirteen have GGUF's numbers. */
typedef enum wb_type {
    WB_TYPE_U8,
    WB_TYPE_I8,
    WB_TYPE_U16,
    WB_TYPE_I16,
    WB_TYPE_U32,
    WB_TYPE_I32,
    WB_TYPE_F32,
    WB_TYPE_BOOL,
    WB_TYPE_STRING,
    WB_TYPE_ARRAY,
    WB_TYPE_U64,
    WB_TYPE_I64,
    WB_TYPE_F64,
    WB_TYPE_JSON,
    WB_TYPE_BYTES
} wb_type;

/* A view of one value. An array's `data` holds its items packed as in GGUF: numbers back to back,
 * a string as a u64 length and its bytes, an inner array as a u32 type, a u64 count and items. */
typedef struct wb_value {
    wb_type type;
    wb_type item_type; /* arrays */
    uint64_t count;    /* arrays */
    uint64_t bits;     /* numbers and bools: the stored bits, zero-extended */
    wb_str data;       /* strings, JSON, bytes and arrays */
    bool untyped;      /* from a script's plain number or list: takes the width of the value it
                          replaces, or the one that its well-known key needs */
} wb_value;

WB_API const char *wb_type_name(wb_type type); /* "u8" ... "string", "array", "json", "bytes" */
WB_API wb_value wb_value_from_int(wb_type type, int64_t number); /* an integer type, or bool */
WB_API wb_value wb_value_from_float(wb_type type, double number);
WB_API wb_value wb_value_from_text(wb_type type, wb_str text); /* string, JSON or bytes */
/* False for other types, and for a u64 above INT64_MAX: read `bits` then. */
WB_API bool wb_value_to_int(const wb_value *value, int64_t *out);
WB_API bool wb_value_to_float(const wb_value *value, double *out); /* any number */
/* Takes the first item off a copy of an array; false once it is empty. */
WB_API bool wb_value_next(wb_value *array, wb_value *item);

/* ---- Tensors -------------------------------------------------------------------------------- */

#define WB_MAX_RANK 8

typedef struct wb_tensor wb_tensor;

typedef struct wb_tensor_info {
    wb_str name;
    const wb_encoding *encoding;
    const char *layout; /* "row_major", or one of HK's other tile layouts */
    int ndim;
    const uint64_t *shape;
    uint64_t size;   /* elements */
    uint64_t nbytes; /* as stored, HK's scale and residual streams included */
    bool dense;      /* its bytes are a C-ordered array of the encoding's dtype */
} wb_tensor_info;

typedef enum wb_stream { WB_STREAM_DATA, WB_STREAM_SCALES, WB_STREAM_RESIDUAL } wb_stream;

/* Memory that a tensor borrows. `release`, if set, runs once when it is no longer needed, on any
 * thread; it also runs when the call that was given it fails. */
typedef struct wb_memory {
    const void *data;
    size_t size;
    void (*release)(void *owner);
    void *owner;
} wb_memory;

/* malloc, asking for huge pages where they help: decoding into a fresh block is several times
 * faster with them. Release it with free. */
WB_API void *wb_alloc(size_t size);

WB_API WB_CHECKED wb_status wb_tensor_wrap(wb_memory memory, const wb_encoding *encoding, int ndim,
                                           const uint64_t *shape, wb_tensor **out, wb_error *err);
WB_API wb_tensor *wb_tensor_retain(const wb_tensor *tensor);
WB_API void wb_tensor_release(wb_tensor *tensor);
WB_API wb_tensor_info wb_tensor_describe(const wb_tensor *tensor);

/* Decodes elements [first, first + count) of the flattened tensor to f32, f16 or bf16. */
WB_API WB_CHECKED wb_status wb_tensor_read(const wb_tensor *tensor, uint64_t first, uint64_t count,
                                           const wb_encoding *as, void *out, const wb_run *run,
                                           wb_error *err);
WB_API uint64_t wb_tensor_stream_size(const wb_tensor *tensor, wb_stream stream);
/* The stored bytes in place, valid while the tensor lives; NULL if they have to be computed. */
WB_API WB_CHECKED wb_status wb_tensor_bytes(const wb_tensor *tensor, wb_stream stream,
                                            const wb_run *run, const void **out, wb_error *err);
/* Copies or computes a range of the stored bytes. */
WB_API WB_CHECKED wb_status wb_tensor_read_bytes(const wb_tensor *tensor, wb_stream stream,
                                                 uint64_t offset, uint64_t size, void *out,
                                                 const wb_run *run, wb_error *err);
/* The same tensor with every byte in memory: computed once, or itself if it already is. */
WB_API WB_CHECKED wb_status wb_tensor_load(const wb_tensor *tensor, const wb_run *run,
                                           wb_tensor **out, wb_error *err);
/* A twin whose data bytes the caller may write to: a copy-on-write mapping where possible. */
WB_API WB_CHECKED wb_status wb_tensor_private_copy(const wb_tensor *tensor, const wb_run *run,
                                                   wb_tensor **out, wb_error *err);

/* Lazy views: nothing is computed until a range of the result is read. */
WB_API WB_CHECKED wb_status wb_tensor_rename(const wb_tensor *tensor, wb_str name, wb_tensor **out,
                                             wb_error *err);
WB_API WB_CHECKED wb_status wb_tensor_reshape(const wb_tensor *tensor, int ndim,
                                              const uint64_t *shape, wb_tensor **out,
                                              wb_error *err);
/* Entry i of the result's first axis is entry rows[i] of the tensor's. Blocks move undecoded. */
WB_API WB_CHECKED wb_status wb_tensor_take_rows(const wb_tensor *tensor, const uint64_t *rows,
                                                uint64_t count, wb_tensor **out, wb_error *err);
/* Of a matrix. A dense one keeps its type; any other becomes f32. */
WB_API WB_CHECKED wb_status wb_tensor_transpose(const wb_tensor *tensor, wb_tensor **out,
                                                wb_error *err);
/* Entries [first, first + count) of one axis. Blocks move undecoded unless it would cut them. */
WB_API WB_CHECKED wb_status wb_tensor_slice(const wb_tensor *tensor, int axis, uint64_t first,
                                            uint64_t count, wb_tensor **out, wb_error *err);
/* Joins tensors that agree in every other axis, under the first one's name. Blocks of one encoding
 * move undecoded, and floats of unlike encodings become f32. Negative axes count from the last. */
WB_API WB_CHECKED wb_status wb_tensor_concat(const wb_tensor *const *tensors, size_t count,
                                             int axis, wb_tensor **out, wb_error *err);

typedef struct wb_encode_options {
    bool residual; /* dq4, dq8, dqt: also store what the codes miss, as f32 */
    bool prune;    /* sparse_2_4: keep the two largest of each four instead of refusing */
    wb_run run;
    /* What is known of the matrix's inputs, for the block types that are searched. `importance`
     * holds their mean squares: [in], or [experts, in]. `moments` holds their mean products, and is
     * used instead: [in, in], or diagonal blocks as [blocks, n, n] or [in, n], or [experts, in, n].
     * An `importance` of shape [in, in], or with three axes, is taken as `moments`. */
    const wb_tensor *importance, *moments;
    /* The number of inputs behind the moments, or one for each expert. The fewer there were, the
     * less the moments are trusted. NULL means very many. */
    const wb_tensor *counts;
} wb_encode_options;

WB_API WB_CHECKED wb_status wb_tensor_encode(const wb_tensor *tensor, const wb_encoding *encoding,
                                             const wb_encode_options *options, wb_tensor **out,
                                             wb_error *err);

/* What a name says of its tensor, under GGUF's names or those of transformers. The text is static
 * or lies in the name, and is empty where the name does not say. */
typedef struct wb_role {
    wb_str name;           /* GGUF's word for the module, such as "attn_q" or "ffn_up_exps" */
    wb_str parameter;      /* what follows the module, such as "weight" or "bias" */
    wb_str prefix;         /* the name up to the end of its layer's number */
    int64_t layer, expert; /* or -1 */
} wb_role;

WB_API wb_role wb_role_of(wb_str name);

/* ---- Models --------------------------------------------------------------------------------- */

typedef struct wb_model wb_model;

/* A model's three ordered key/value tables. */
typedef enum wb_table {
    WB_METADATA,
    WB_HEADER, /* the format's own fields; read-only */
    WB_FILES   /* a Hugging Face folder's config and tokenizer files, as bytes */
} wb_table;

/* Whether a folder's file, by its path inside the folder, belongs in WB_FILES. */
WB_API bool wb_is_side_file(wb_str name);

#define WB_REASON_SIZE 512

/* Files that the caller reads, by ranges. */
typedef struct wb_tree_reader {
    const char *name;       /* of the top folder: the paths of models and messages start with it */
    const char *model_name; /* what a folder's name would say of its model; or NULL */
    const char *const *paths; /* relative, with slashes */
    const uint64_t *sizes;
    size_t count;
    /* Gives 0 once all of the range is in `out`. Otherwise it puts a line of text in `reason`, and
     * gives an errno, of which ECANCELED cancels the call. Any threads call it, several at once,
     * and nothing joins or caches their ranges. The files must never change. */
    int (*read)(void *user, size_t index, uint64_t offset, size_t size, void *out,
                char reason[WB_REASON_SIZE]);
    /* Optional, for reading ahead: some or all of this tensor's range is about to be read, after
     * those announced before it. A size of 0 announces the header of one of several shards. */
    void (*expect)(void *user, size_t index, uint64_t offset, uint64_t size);
    /* Optional: runs once, on any thread, when nothing can read any more. */
    void (*release)(void *user);
    void *user;
} wb_tree_reader;

typedef struct wb_tree wb_tree;

/* Copies the names and sizes. If it fails, it releases the reader. What is opened from a tree keeps
 * it alive. */
WB_API WB_CHECKED wb_status wb_tree_new(const wb_tree_reader *reader, wb_tree **out, wb_error *err);
WB_API void wb_tree_release(wb_tree *tree);

typedef enum wb_verify_mode {
    WB_VERIFY_DEFAULT, /* what the format requires: P64's checksums, on first access */
    WB_VERIFY_ALWAYS,  /* also HK's, for each tensor when it is first read */
    WB_VERIFY_NEVER
} wb_verify_mode;

typedef struct wb_open_options {
    wb_verify_mode verify;
    bool no_mmap; /* read the file into memory, so that outside changes cannot fault a reader */
    wb_run run;
    const char *names;        /* "gguf" or "hf" for a lazily renamed model; see wb_write_options */
    const char *architecture; /* likewise */
    /* For a checkout: the float type of the tensors that adapters change. f32 does not round. */
    const wb_encoding *encoding;
    bool unpack;         /* see wb_model_unpack */
    const wb_tree *tree; /* the path is then one inside it, and "" is its top */
} wb_open_options;

/* A file (by its magic), any shard of a set, an index, or a Hugging Face folder. */
WB_API WB_CHECKED wb_status wb_open(const char *path, const wb_open_options *options,
                                    wb_model **out, wb_error *err);
/* A model without tensors. With `like`, it starts with that model's metadata and files. */
WB_API WB_CHECKED wb_status wb_model_new(const wb_model *like, wb_model **out, wb_error *err);
/* A lazy model in which each packed weight (FP8, GPTQ and so on) is one tensor under its own name,
 * and whose config no longer names a scheme. The tensor is in the block type that holds its values
 * exactly, or else f32. A model with nothing packed is given back itself. */
WB_API WB_CHECKED wb_status wb_model_unpack(const wb_model *model, wb_model **out, wb_error *err);
/* Walks the values of quant_method that can be unpacked; NULL past their end. */
WB_API const char *wb_scheme_name(size_t index);
WB_API wb_model *wb_model_retain(const wb_model *model);
WB_API void wb_model_release(wb_model *model);

WB_API const char *wb_model_format(const wb_model *model); /* NULL if it came from no file */
WB_API const char *wb_model_path(const wb_model *model);   /* absolute; likewise */
WB_API size_t wb_model_count(const wb_model *model);
/* These lend the tensor for as long as the model lives. */
WB_API const wb_tensor *wb_model_tensor(const wb_model *model, size_t index);
WB_API const wb_tensor *wb_model_find(const wb_model *model, wb_str name); /* or NULL */
/* Like wb_model_find, but a miss is an error that suggests near names. */
WB_API WB_CHECKED wb_status wb_model_get(const wb_model *model, wb_str name, const wb_tensor **out,
                                         wb_error *err);
WB_API WB_CHECKED wb_status wb_model_add(wb_model *model, wb_str name, const wb_tensor *tensor,
                                         wb_error *err);

typedef struct wb_renaming {
    wb_str from, to;
} wb_renaming;

/* A lazy model in the same order, in which other tensors keep their names. Packed weights are
 * unpacked first, and `from` is a name that they have then. */
WB_API WB_CHECKED wb_status wb_model_rename(const wb_model *model, const wb_renaming *renamings,
                                            size_t count, wb_model **out, wb_error *err);

WB_API size_t wb_model_entry_count(const wb_model *model, wb_table table);
WB_API const wb_value *wb_model_entry(const wb_model *model, wb_table table, size_t index,
                                      wb_str *key);
WB_API const wb_value *wb_model_lookup(const wb_model *model, wb_table table, wb_str key);
/* A folder in a tree is opened without reading its side files, but for its config. Until one is
 * fetched, its `data` is empty and its `count` is its size. A write or a renaming fetches them all.
 * For any other model these two do nothing. */
WB_API WB_CHECKED wb_status wb_model_fetch_file(const wb_model *model, wb_str name, wb_error *err);
WB_API WB_CHECKED wb_status wb_model_fetch_files(const wb_model *model, wb_error *err);
/* Copies the value in; NULL removes the key. An existing key keeps its place. */
WB_API WB_CHECKED wb_status wb_model_set(wb_model *model, wb_table table, wb_str key,
                                         const wb_value *value, wb_error *err);

#define WB_DIGEST_HEX 65 /* SHA-256 in hex, and a NUL */

/* Over the tensors' names, encodings, shapes and checksums: the same in every container. */
WB_API WB_CHECKED wb_status wb_model_fingerprint(const wb_model *model, const wb_run *run,
                                                 char out[WB_DIGEST_HEX], wb_error *err);
/* Cheap, and changes with the model's tensors, metadata, files or shards, but not with an append.
 */
WB_API WB_CHECKED wb_status wb_model_identity(const wb_model *model, const wb_run *run,
                                              char out[WB_DIGEST_HEX], wb_error *err);

/* ---- Families and names --------------------------------------------------------------------- */

/* The JSON of each built-in description of a family; NULL past the end. */
WB_API const char *wb_family_description(size_t index);

/* For comparing: both models under the first one's names, less what only one runtime stores. A
 * model that needs no change is given as a new reference to itself. */
WB_API WB_CHECKED wb_status wb_model_line_up(const wb_model *a, const wb_model *b, wb_model **first,
                                             wb_model **second, wb_error *err);

/* ---- Combining models ----------------------------------------------------------------------- */

/* The methods and their defaults are mergekit's. An option that the method lacks is an error. */
typedef struct wb_combine_options {
    const char *method;    /* "linear" by default */
    const double *weights; /* one for each model; 1 by default */
    const wb_model *base;  /* what the models were tuned from */
    const double *density; /* TIES and DARE: the share of each change that is kept; 1 by default */
    const double *t;       /* SLERP: 0 gives the first model, or the base, and 1 the other */
    const bool *normalize; /* divide by the sum of the weights; by default for linear and ties */
    uint64_t seed;         /* of DARE's draws */
    wb_run run;
} wb_combine_options;

/* Walks the names of the methods; NULL past their end. */
WB_API const char *wb_combine_method_name(size_t index);
/* A lazy model with the first one's names, settings and tokenizer. It computes in f32, and a write
 * rounds it once. Models that do not line up, or have other vocabularies, are WB_ERR_DATA. */
WB_API WB_CHECKED wb_status wb_combine(const wb_model *const *models, size_t count,
                                       const wb_combine_options *options, wb_model **out,
                                       wb_error *err);

/* ---- Reports -------------------------------------------------------------------------------- */

typedef struct wb_report wb_report;

typedef enum wb_note_kind {
    WB_NOTE_PROBLEM,  /* a check failed */
    WB_NOTE_LOSS,     /* something of the source is not in the output */
    WB_NOTE_FALLBACK, /* something was stored otherwise than asked */
    WB_NOTE_INFO,
    WB_NOTE_OUTPUT /* the path of a file written */
} wb_note_kind;

typedef struct wb_note {
    wb_note_kind kind;
    const char *text;
    wb_hint hint;
} wb_note;

/* What a write did with one tensor. */
typedef struct wb_report_row {
    wb_str name;
    const wb_encoding *source_encoding, *encoding;
    uint64_t source_nbytes, nbytes;
    double survived;       /* share of a merged update left after rounding; otherwise NaN */
    double expected_error; /* under `size`, the KL divergence that it should add; otherwise NaN */
} wb_report_row;

/* Each walks its list, and gives NULL past the end. */
WB_API const wb_note *wb_report_note(const wb_report *report, size_t index);
WB_API const wb_report_row *wb_report_tensor(const wb_report *report, size_t index);
WB_API uint64_t wb_report_size(const wb_report *report); /* bytes written, or planned */
WB_API bool wb_report_ok(const wb_report *report);       /* it holds no problem */
WB_API void wb_report_free(wb_report *report);

/* ---- Writing -------------------------------------------------------------------------------- */

typedef struct wb_rule {
    wb_str pattern; /* a glob over tensor names; the first rule that matches decides */
    const char *encoding;
} wb_rule;

/* In a rule or a choice, besides an encoding's name. NULL keeps the stored bytes. */
#define WB_SKIP "skip"

typedef struct wb_write_options {
    const char *format; /* "hk", "p64", "gguf", "safetensors" or "folder"; else by extension */

    /* Either `choices`, or any of the other two: `encoding` is for what no rule matches. */
    const char *encoding; /* an encoding or a mix, for every float or quantized matrix it fits */
    const wb_rule *rules;
    const char *const *choices; /* one for each tensor of the model */
    size_t rule_count;
    bool residual, prune; /* see wb_encode_options */

    uint64_t max_shard_size;
    uint32_t alignment; /* HK, GGUF */
    bool seal;          /* HK */
    uint32_t page_size; /* P64 */
    int revision;       /* P64: 1 is the specification, 2 what its makers' tools write */
    const char *ffn;    /* P64: "ternary" or "q4_0" for the feed-forward projections */
    const char *layout; /* P64: "q4_k_soa" */

    bool overwrite;       /* write into a folder that is not empty */
    bool discard_history; /* replace an HK file although its appendix would be lost */
    bool dry_run;         /* plan and report, but write nothing */
    wb_run run;

    /* "gguf" for llama.cpp's names, row orders and metadata, "hf" for those of transformers, or
     * "auto" for whichever the format's runtime reads. NULL is "keep". */
    const char *names;
    const char *pre_tokenizer; /* llama.cpp's name for how the tokenizer splits text, if unknown */
    const char *architecture;  /* the path of a family's description, besides those built in */
    /* "stochastic" rounds to f16, bf16 and fp8 by chance, seeded by each tensor's name, so that
     * small updates are kept on average. NULL is "nearest". */
    const char *rounding;

    const char *mix; /* any of llama-quantize's, for what no rule matches; implies GGUF's names */
    uint64_t size;   /* instead: the encodings that lose least in a GGUF of at most this size */
    const char *imatrix;         /* the path of an importance matrix or a calibration */
    const wb_model *calibration; /* instead: the same tensors, in memory */
} wb_write_options;

/* The format that a write to `path` would produce. */
WB_API WB_CHECKED wb_status wb_output_format(const char *path, const char *format, const char **out,
                                             wb_error *err);
/* The lazy model that such a write would encode: see `names`. Writing it gives the same file. */
WB_API WB_CHECKED wb_status wb_model_for_writing(const wb_model *model, const char *path,
                                                 const wb_write_options *options, wb_model **out,
                                                 wb_error *err);
/* Plans, writes a temporary file, syncs and renames. `report` may be NULL. */
WB_API WB_CHECKED wb_status wb_write(const wb_model *model, const char *path,
                                     const wb_write_options *options, wb_report **report,
                                     wb_error *err);

/* Parks tensors in a nameless file beside `path`, so that a model larger than memory can be
 * put together one tensor at a time and then given to wb_write. */
typedef struct wb_spool wb_spool;

WB_API WB_CHECKED wb_status wb_spool_new(const char *path, wb_spool **out, wb_error *err);
WB_API WB_CHECKED wb_status wb_spool_add(wb_spool *spool, const wb_tensor *tensor,
                                         const wb_run *run, wb_tensor **parked, wb_error *err);
WB_API void wb_spool_free(wb_spool *spool);

typedef struct wb_update {
    wb_str key;
    const wb_value *value; /* NULL removes the key */
} wb_update;

/* Replaces the file atomically. Tensors and an HK appendix are kept. */
WB_API WB_CHECKED wb_status wb_set_metadata(const char *path, const wb_update *updates,
                                            size_t count, const wb_run *run, wb_report **report,
                                            wb_error *err);
/* Stores the SHA-256 of a whole HK file in its header. Each shard of a set gets its own. */
WB_API WB_CHECKED wb_status wb_seal(const char *path, const wb_run *run, wb_error *err);

/* ---- Checking and measuring ----------------------------------------------------------------- */

typedef struct wb_verify_options {
    const char *source; /* also prove that every tensor equals this model's */
    bool strict;        /* also list departures from the letter of the specification */
    wb_run run;
} wb_verify_options;

/* Damage is reported, not returned: the call fails only when it could not look. */
WB_API WB_CHECKED wb_status wb_verify(const char *path, const wb_verify_options *options,
                                      wb_report **report, wb_error *err);

/* The moments are over the finite values, and NaN where there are none. */
typedef struct wb_stats {
    uint64_t count, zeros, nans, infs;
    double min, max, mean, std;
    double kurtosis; /* the excess: 0 for a normal distribution, and NaN for a constant */
} wb_stats;

/* `histogram` receives `bins` counts of equal width over [min, max]; bins may be 0. */
WB_API WB_CHECKED wb_status wb_tensor_stats(const wb_tensor *tensor, uint64_t *histogram,
                                            size_t bins, const wb_run *run, wb_stats *out,
                                            wb_error *err);

/* The caller's three arrays, each as long as the axis. `peak` is the largest magnitude. */
typedef struct wb_profile {
    double *rms, *peak, *mean;
} wb_profile;

/* For each index along an axis, over all the others. NaN and infinities spread as in arithmetic.
 * A negative axis counts from the last. */
WB_API WB_CHECKED wb_status wb_tensor_profile(const wb_tensor *tensor, int axis, const wb_run *run,
                                              wb_profile out, wb_error *err);

typedef struct wb_outlier {
    uint64_t index[WB_MAX_RANK];
    double value;
    double sigmas; /* from the mean, in standard deviations; infinite for NaN and infinities */
} wb_outlier;

/* The `k` values that are furthest from the mean, or all if there are fewer. The furthest comes
 * first, and equals keep the tensor's order. */
WB_API WB_CHECKED wb_status wb_tensor_outliers(const wb_tensor *tensor, size_t k, const wb_run *run,
                                               wb_outlier *out, wb_error *err);

typedef enum wb_diff_status {
    WB_DIFF_EQUAL, /* the same values, whatever the encodings */
    WB_DIFF_CHANGED,
    WB_DIFF_RESHAPED,
    WB_DIFF_REMOVED, /* only in the first model */
    WB_DIFF_ADDED    /* only in the second */
} wb_diff_status;

typedef struct wb_difference {
    wb_diff_status status;
    double max_error, rmse, cosine; /* NaN where the values cannot be compared */
    double relative_error;          /* likewise: the norm of b - a over the norm of a */
} wb_difference;

WB_API const char *wb_diff_status_name(wb_diff_status status);
/* Either tensor may be NULL, for a name that only one model has. */
WB_API WB_CHECKED wb_status wb_tensor_diff(const wb_tensor *a, const wb_tensor *b,
                                           const wb_run *run, wb_difference *out, wb_error *err);
/* b - a, lazily, as f32 and under a's name. */
WB_API WB_CHECKED wb_status wb_tensor_delta(const wb_tensor *a, const wb_tensor *b, wb_tensor **out,
                                            wb_error *err);

/* ---- Lineage -------------------------------------------------------------------------------- */

/* The history in an HK file's appendix. `path` is anything that wb_open takes. Each call locks the
 * file for itself alone, so there is nothing to close. Notes, such as a torn tail that was ignored
 * or a seal that was cleared, come back in `report`, which may be NULL. */

typedef enum wb_ref_kind {
    WB_REF_DEFAULT, /* head; for `on`, see wb_append_options */
    WB_REF_NUMBER,  /* `generation`; 0 is the base */
    WB_REF_TEXT,    /* "base", "head", the newest record of that name, or 8+ digits of an id */
    WB_REF_RECORD   /* the record with both that `generation` and the id in `text` */
} wb_ref_kind;

typedef struct wb_ref {
    wb_ref_kind kind;
    int64_t generation;
    wb_str text;
} wb_ref;

/* The arithmetic sees a target of any rank as a matrix [shape[0], the rest], and so its operands.
 * But a low-rank a [n, r, in] and b [n, out, r] update each matrix of a stack [n, out, in]. */
typedef enum wb_op_kind {
    WB_OP_LOW_RANK, /* += scale * b a, with a [r, in] and b [out, r]; the target is [out, in] */
    WB_OP_RESCALE,  /* DoRA: output feature i gets the norm a[i] */
    WB_OP_ADD,      /* += scale * a, of the same shape */
    WB_OP_ROWS,     /* row b[j] becomes row j of a; b is int64 */
    WB_OP_REPLACE,  /* becomes a, in any shape; may be new; left out if it changes nothing */
    WB_OP_DELTA,    /* the same, but stored as a compressed difference */
    WB_OP_COPY,     /* becomes what the tensor `source` is by then, storing nothing; may be new */
    WB_OP_REMOVE,
    WB_OP_METADATA, /* the key `target` becomes `value`; NULL removes it */
    WB_OP_FILE      /* likewise in WB_FILES */
} wb_op_kind;

typedef struct wb_op {
    wb_op_kind kind;
    bool transposed; /* low-rank and rescale: the target is [in, out] */
    wb_str target;
    const wb_tensor *a, *b;
    double scale;
    wb_str source;
    const wb_value *value;
} wb_op;

/* "low_rank", "rescale" and so on; NULL past the last kind. */
WB_API const char *wb_op_name(wb_op_kind kind);
/* The low-rank operation of a LoRA pair: its scale is alpha / r, or 1 if `alpha` is NULL. */
WB_API wb_op wb_op_lora(wb_str target, const wb_tensor *a, const wb_tensor *b, const double *alpha,
                        bool transposed);
/* A lazy model: what appending the operations and checking them out would give, with no history.
 * `tokenizer` is as in wb_append_options, and `options` are a checkout's. */
WB_API WB_CHECKED wb_status wb_model_apply(const wb_model *model, const wb_op *ops, size_t count,
                                           const char *tokenizer, const wb_open_options *options,
                                           wb_model **out, wb_report **report, wb_error *err);

typedef struct wb_metric {
    wb_str name;
    double value;
} wb_metric;

typedef struct wb_record {
    uint32_t generation;
    int64_t parent; /* the generation that it applies on, or -1 if it does not say */
    char id[WB_DIGEST_HEX];
    const char *kind; /* "lora_adapter", "delta_patch", "new_layer", which change weights;
                         "code_eval", "kv_cache_sink" or "topology_head" */
    wb_str name, target;
    uint64_t timestamp; /* Unix seconds */
    uint64_t nbytes;    /* of the payload */
    const wb_metric *metrics;
    size_t metric_count;
    bool active, head;
    bool foreign;     /* its payload is opaque bytes */
    wb_str details;   /* the JSON given when it was appended, or empty */
    const wb_op *ops; /* only from wb_lineage_operations; their tensors are read lazily */
    size_t op_count;
    wb_str run_name; /* the training run that it belongs to, or empty */
} wb_record;

/* Records in the file's order. It owns all that they point to. */
typedef struct wb_log wb_log;

WB_API const wb_record *wb_log_record(const wb_log *log, size_t index); /* NULL past the end */
/* The first record with the best value. `mode` is "min" or "max", and may be NULL for a loss. */
WB_API WB_CHECKED wb_status wb_log_best(const wb_log *log, wb_str metric, const char *mode,
                                        const wb_record **out, wb_error *err);
/* The same among the records of one run. An empty name means those that belong to none. */
WB_API WB_CHECKED wb_status wb_log_best_of_run(const wb_log *log, wb_str run_name, wb_str metric,
                                               const char *mode, const wb_record **out,
                                               wb_error *err);
WB_API void wb_log_free(wb_log *log);

/* Every record; or with `only`, the one that it names, which is none for the base. */
WB_API WB_CHECKED wb_status wb_lineage_log(const char *path, const wb_ref *only, const wb_run *run,
                                           wb_log **out, wb_report **report, wb_error *err);
/* The same, for a path inside a tree. */
WB_API WB_CHECKED wb_status wb_lineage_log_in_tree(const wb_tree *tree, const char *path,
                                                   const wb_ref *only, const wb_run *run,
                                                   wb_log **out, wb_report **report, wb_error *err);
/* A log of that one record, with its operations. A delta's `a` is the tensor that it yields. */
WB_API WB_CHECKED wb_status wb_lineage_operations(const char *path, wb_ref ref, const wb_run *run,
                                                  wb_log **out, wb_error *err);
/* Copies out and checks the payload; `size` is the record's nbytes. */
WB_API WB_CHECKED wb_status wb_lineage_payload(const char *path, wb_ref ref, void *out, size_t size,
                                               const wb_run *run, wb_error *err);
/* A lazy model of that generation; to merge it, give it to wb_write. `which`, unless NULL, gets a
 * log of its record. Reading a changed tensor is WB_ERR_LINEAGE once the record is gone. */
WB_API WB_CHECKED wb_status wb_lineage_checkout(const char *path, wb_ref ref,
                                                const wb_open_options *options, wb_model **out,
                                                wb_log **which, wb_error *err);

typedef struct wb_append_options {
    const char *kind; /* "lora_adapter" by default; for a whole model, "delta_patch" */
    /* By default a lora_adapter goes on the base, provided that head is the base or a LoRA on it,
     * and any other kind goes on head. */
    wb_ref on;
    wb_str name, target;
    const wb_metric *metrics;
    size_t metric_count;
    wb_str details;    /* any JSON to keep with the record, such as PEFT's config and key names */
    bool uncompressed; /* store deltas as plain tensors, which needs no libzstd */
    wb_run run;
    /* A folder or a model whose tokenizer, chat templates and generation config the generation
     * takes. What it does not mention stays the parent's. */
    const char *tokenizer;
    /* The model is only a part: its names are matched with the parent's, whose others stay. */
    bool partial;
    wb_str run_name; /* labels the training run, so that "<run_name>/<name>" is a ref */
} wb_append_options;

/* Each appends one record, durably or not at all, and gives a log of it unless `out` is NULL.
 * The operations apply in order. */
WB_API WB_CHECKED wb_status wb_lineage_append(const char *path, const wb_op *ops, size_t count,
                                              const wb_append_options *options, wb_log **out,
                                              wb_report **report, wb_error *err);
/* Deltas and removals that leave exactly the model's tensors. Its metadata and files are set. */
WB_API WB_CHECKED wb_status wb_lineage_append_model(const char *path, const wb_model *model,
                                                    const wb_append_options *options, wb_log **out,
                                                    wb_report **report, wb_error *err);
/* An opaque payload of any kind. It has no parent and no details, and only the metrics that HK's
 * record header holds: "loss", "accuracy", "pass_rate" and "custom". */
WB_API WB_CHECKED wb_status wb_lineage_append_bytes(const char *path, wb_str payload,
                                                    const wb_append_options *options, wb_log **out,
                                                    wb_report **report, wb_error *err);

/* Appends a combination of generations, whose details name them. A sum of adapters on one parent is
 * an adapter. `options->on` stands for `how->base`, and is by default what they all descend from.
 * The kind and the details in `options` are not used. */
WB_API WB_CHECKED wb_status wb_lineage_combine(const char *path, const wb_ref *refs, size_t count,
                                               const wb_combine_options *how,
                                               const wb_append_options *options, wb_log **out,
                                               wb_report **report, wb_error *err);

/* Makes `ref` head. With `discard`, also cuts off every record after it. */
WB_API WB_CHECKED wb_status wb_lineage_rollback(const char *path, wb_ref ref, bool discard,
                                                const wb_run *run, wb_report **report,
                                                wb_error *err);
/* Replaces the file with one that lacks these records. */
WB_API WB_CHECKED wb_status wb_lineage_drop(const char *path, const wb_ref *refs, size_t count,
                                            const wb_run *run, wb_report **report, wb_error *err);
/* Takes out a torn tail, damaged records and those that apply on them, and saves their bytes in a
 * file that a WB_NOTE_OUTPUT names. To check a history, use wb_verify. */
WB_API WB_CHECKED wb_status wb_lineage_repair(const char *path, const wb_run *run,
                                              wb_report **report, wb_error *err);

#ifdef __cplusplus
}
#endif

#endif

/* A tokenizer has two forms: the files of a Hugging Face folder, and GGUF's tokenizer.* keys. */
#ifndef WB_ARCH_TOKENIZER_TOKENIZER_H
#define WB_ARCH_TOKENIZER_TOKENIZER_H

#include "arch/fields.h"

typedef struct wb_tokenizer_request {
    const wb_model *from;
    const char *pre_tokenizer; /* llama.cpp's name for it, or NULL to recognise it */
    uint64_t rows;             /* of the embedding, or 0 */
    const wb_json *config;     /* the text model's part of config.json, or NULL */
    const wb_json *options;    /* the "tokenizer" object of the family's description, or NULL */
    wb_report *report;
} wb_tokenizer_request;

/* Sets the keys from the files, general.sampling.* too. Keys that `from` has are later edits, and
 * win. `to` should have its general.name, by which llama.cpp knows one tokenizer. */
WB_CHECKED wb_status wb_tokenizer_to_keys(const wb_tokenizer_request *request, wb_model *to,
                                          wb_error *err);
/* For a model that has its keys already: names its pre-tokenizer as llama.cpp does. */
WB_CHECKED wb_status wb_tokenizer_refresh_keys(const wb_tokenizer_request *request, wb_model *to,
                                               wb_error *err);
/* Sets the files from the keys. `to` must have the files of `from`, and its config.json and
 * generation_config.json, which may be edited. Stored files stay while they agree with the keys. */
WB_CHECKED wb_status wb_tokenizer_to_files(const wb_tokenizer_request *request, wb_model *to,
                                           wb_error *err);
/* The same for a model with Hugging Face's names, whose keys are edits of its files. Both take the
 * keys that they have converted out of `to`. */
WB_CHECKED wb_status wb_tokenizer_update_files(const wb_tokenizer_request *request, wb_model *to,
                                               wb_error *err);
/* A model without tensors that has the metadata and files of `base`, with the tokenizer of `newer`
 * laid over them. What `newer` does not mention stays. Either may have files or keys. `rows` is the
 * embedding's from now on, or 0, and `report` may be NULL. */
WB_CHECKED wb_status wb_model_with_tokenizer(const wb_model *base, const wb_model *newer,
                                             uint64_t rows, wb_report *report, wb_model **out,
                                             wb_error *err);
/* Checks the "tokenizer" object of a family's description. */
void wb_tokenizer_check_options(wb_fields options);
/* Whether the keys take over the content of this file. */
bool wb_is_tokenizer_file(wb_str name);

#endif

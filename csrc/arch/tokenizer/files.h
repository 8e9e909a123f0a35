/* A model's tokenizer files: which they are, and reading and replacing one. */
#ifndef WB_ARCH_TOKENIZER_FILES_H
#define WB_ARCH_TOKENIZER_FILES_H

#include "arch/tokenizer/vocabulary.h"

#define WB_CONFIG_FILE "config.json"
#define WB_SETTINGS_FILE "tokenizer_config.json"
#define WB_SPECIALS_FILE "special_tokens_map.json"
#define WB_GENERATION_FILE "generation_config.json"

typedef bool wb_name_test(wb_str name);

/* The files that list tokens. */
wb_name_test wb_is_vocabulary_file;
/* Those, and the one that lists only added tokens. */
wb_name_test wb_is_token_file;
wb_name_test wb_is_template_file;

bool wb_has_entry_that(const wb_model *model, wb_table table, wb_name_test *test);
/* As UTF-8 with plain line ends. It is empty if there is no such file. */
wb_str wb_text_file(wb_reading *reading, const wb_model *model, wb_str name);
/* The text model's part of config.json. */
wb_fields wb_stored_config(wb_reading *reading, const wb_model *model);
/* A copy of a JSON file's object to edit. It is empty if there is no such file. */
wb_json *wb_edit_file(wb_reading *reading, const wb_model *model, const char *name);

/* These do nothing after a failure. An entry that would not change keeps its bytes. */
void wb_put_entry(wb_reading *reading, wb_model *model, wb_table table, wb_str name,
                  wb_value value);
void wb_put_file(wb_reading *reading, wb_model *model, wb_str name, wb_str bytes);
void wb_put_json_file(wb_reading *reading, wb_model *model, const char *name,
                      const wb_json *object);
void wb_copy_entries(wb_reading *reading, wb_model *to, const wb_model *from, wb_table table,
                     wb_name_test *test);
void wb_remove_entries(wb_reading *reading, wb_model *model, wb_table table, wb_name_test *test);
/* Like wb_model_new, but NULL after a failure. */
wb_model *wb_scratch_model(wb_reading *reading, const wb_model *like);
/* Numbers compare by value. Either may be NULL. */
bool wb_same_value(const wb_value *a, const wb_value *b);

#endif

/* The types that llama.cpp reads its metadata keys in. It refuses a model that has any other. */
#ifndef WB_MODEL_KEYS_H
#define WB_MODEL_KEYS_H

#include "model/model.h"

/* False for a key that is not well known. A list has the type of its items. */
bool wb_key_type(const wb_model *model, wb_str key, wb_type *out);
/* Whether the key is well known, and the value is not of its type. */
bool wb_key_is_mistyped(const wb_model *model, wb_str key, const wb_value *value);
/* Text or numbers as `type`, which wb_key_type gave. The result may point into `storage`.
 * WB_ERR_ARGUMENT if the value does not mean one of that type. */
WB_CHECKED wb_status wb_key_convert(const wb_value *value, wb_type type, wb_buffer *storage,
                                    wb_value *out, wb_error *err);

#endif

/* Lazy views of tensors and models. Rows and axes are counted from 1. */
#include "binding.h"

static void read_row(lua_State *L, int item, void *out) {
    if (!lua_isinteger(L, item) || lua_tointeger(L, item) < 1)
        luaL_error(L, "rows must be integers from 1, not %s", luaL_tolstring(L, item, NULL));
    *(uint64_t *)out = (uint64_t)lua_tointeger(L, item) - 1;
}

static void read_tensor(lua_State *L, int item, void *out) {
    *(const wb_tensor **)out = wblua_tensor_check(L, item);
}

static void read_renaming(lua_State *L, int item, void *out) {
    wb_renaming *renaming = out;
    renaming->from = wblua_field_str(L, item, "from");
    renaming->to = wblua_field_str(L, item, "to");
}

/* (tensor, rows, options) */
static int take(lua_State *L) {
    const wb_tensor *tensor = wblua_tensor_check(L, 1);
    size_t count;
    const uint64_t *rows = wblua_convert_each(L, 2, sizeof *rows, read_row, &count);
    wblua_call call;
    wblua_call_start(L, 3, &call);
    wblua_handle *result = wblua_handle_new(L, WBLUA_TENSOR);
    return wb_tensor_take_rows(tensor, rows, count, &result->tensor, &call.err) ? wblua_fail(&call)
                                                                                : 1;
}

/* (tensor, options) */
static int transpose(lua_State *L) {
    const wb_tensor *tensor = wblua_tensor_check(L, 1);
    wblua_call call;
    wblua_call_start(L, 2, &call);
    wblua_handle *result = wblua_handle_new(L, WBLUA_TENSOR);
    return wb_tensor_transpose(tensor, &result->tensor, &call.err) ? wblua_fail(&call) : 1;
}

/* (tensor, shape, options) */
static int reshape(lua_State *L) {
    const wb_tensor *tensor = wblua_tensor_check(L, 1);
    uint64_t shape[WB_MAX_RANK];
    int ndim = wblua_check_shape(L, 2, shape);
    wblua_call call;
    wblua_call_start(L, 3, &call);
    wblua_handle *result = wblua_handle_new(L, WBLUA_TENSOR);
    return wb_tensor_reshape(tensor, ndim, shape, &result->tensor, &call.err) ? wblua_fail(&call)
                                                                              : 1;
}

/* (tensors, axis, options) */
static int concat(lua_State *L) {
    size_t count;
    const wb_tensor **tensors =
        wblua_convert_each(L, 1, sizeof(const wb_tensor *), read_tensor, &count);
    lua_Integer axis = luaL_checkinteger(L, 2);
    int ndim = count ? wb_tensor_describe(tensors[0]).ndim : 1;
    if (axis == 0 || axis > ndim || axis < -ndim)
        return luaL_error(L, "axis %I is out of range: there are %d, counted from 1", axis, ndim);
    wblua_call call;
    wblua_call_start(L, 3, &call);
    wblua_handle *result = wblua_handle_new(L, WBLUA_TENSOR);
    int from_zero = (int)(axis > 0 ? axis - 1 : axis);
    return wb_tensor_concat(tensors, count, from_zero, &result->tensor, &call.err)
               ? wblua_fail(&call)
               : 1;
}

/* (model, a list of {from, to}, options) */
static int rename_tensors(lua_State *L) {
    const wb_model *model = wblua_handle_check(L, 1, WBLUA_MODEL)->model;
    size_t count;
    const wb_renaming *renamings =
        wblua_convert_each(L, 2, sizeof *renamings, read_renaming, &count);
    wblua_call call;
    wblua_call_start(L, 3, &call);
    wblua_handle *result = wblua_handle_new(L, WBLUA_MODEL);
    return wb_model_rename(model, renamings, count, &result->model, &call.err) ? wblua_fail(&call)
                                                                               : 1;
}

const luaL_Reg wblua_view_functions[] = {
    {"tensor_take", take},     {"tensor_transpose", transpose},  {"tensor_reshape", reshape},
    {"tensor_concat", concat}, {"model_rename", rename_tensors}, {NULL, NULL},
};

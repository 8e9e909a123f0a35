/* Functions over tensors. An array serves wherever a tensor does. */
#include "binding.h"

#include <stdlib.h>
#include <string.h>

static int describe(lua_State *L) {
    wb_tensor_info info = wb_tensor_describe(wblua_tensor_check(L, 1));
    lua_createtable(L, 0, 8);
    wblua_set_str(L, "name", info.name);
    wblua_set_str(L, "encoding", wb_cstr(wb_encoding_describe(info.encoding).name));
    wblua_set_str(L, "layout", wb_cstr(info.layout));
    wblua_set_count(L, "ndim", (uint64_t)info.ndim);
    wblua_set_count(L, "size", info.size);
    wblua_set_count(L, "nbytes", info.nbytes);
    lua_createtable(L, info.ndim, 0);
    for (int axis = 0; axis < info.ndim; axis++) {
        lua_pushinteger(L, (lua_Integer)info.shape[axis]);
        lua_rawseti(L, -2, axis + 1);
    }
    lua_setfield(L, -2, "shape");
    return 1;
}

/* (bytes, encoding, shape, options). It copies: views of the tensor may outlive any Lua string. */
static int from_bytes(lua_State *L) {
    uint64_t shape[WB_MAX_RANK];
    size_t size;
    const char *bytes = luaL_checklstring(L, 1, &size);
    const wb_encoding *encoding = wblua_check_encoding(L, 2);
    int ndim = wblua_check_shape(L, 3, shape);
    wblua_call call;
    wblua_call_start(L, 4, &call);
    wblua_handle *result = wblua_handle_new(L, WBLUA_TENSOR);
    void *copy = malloc(size + 1);
    if (!copy)
        return luaL_error(L, "not enough memory");
    wb_memory memory = {memcpy(copy, bytes, size), size, free, copy};
    if (wb_tensor_wrap(memory, encoding, ndim, shape, &result->tensor, &call.err))
        return wblua_fail(&call);
    wblua_count_memory(L, size);
    return 1;
}

/* (tensor, stream, offset, size or nil for the rest, options) */
static int raw(lua_State *L) {
    static const char *const streams[] = {"data", "scales", "residual", NULL};
    const wb_tensor *tensor = wblua_tensor_check(L, 1);
    wb_stream stream = (wb_stream)luaL_checkoption(L, 2, NULL, streams);
    uint64_t stored = wb_tensor_stream_size(tensor, stream), offset = wblua_check_count(L, 3);
    uint64_t size = lua_isnil(L, 4) ? stored - offset : wblua_check_count(L, 4);
    if (offset > stored || size > stored - offset)
        return luaL_error(L, "those bytes are out of range: the tensor has %I",
                          (lua_Integer)stored);
    wblua_call call;
    wblua_call_start(L, 5, &call);
    luaL_Buffer bytes;
    void *out = luaL_buffinitsize(L, &bytes, size);
    if (wb_tensor_read_bytes(tensor, stream, offset, size, out, &call.run, &call.err))
        return wblua_fail(&call);
    luaL_pushresultsize(&bytes, size);
    return 1;
}

/* (tensor, encoding, options, importance): always a copy, so an array may change afterwards. */
static int quantize(lua_State *L) {
    const wb_tensor *tensor = wblua_tensor_check(L, 1);
    const wb_encoding *encoding = wblua_check_encoding(L, 2);
    const wb_tensor *importance = lua_isnoneornil(L, 4) ? NULL : wblua_tensor_check(L, 4);
    wblua_call call;
    wblua_call_start(L, 3, &call);
    wb_encode_options options = {.residual = wblua_field_flag(L, 3, "residual"),
                                 .prune = wblua_field_flag(L, 3, "prune"),
                                 .run = call.run,
                                 .importance = importance};
    wblua_handle *result = wblua_handle_new(L, WBLUA_TENSOR);
    wb_tensor *lazy = NULL;
    bool failed = wb_tensor_encode(tensor, encoding, &options, &lazy, &call.err) ||
                  wb_tensor_private_copy(lazy, &call.run, &result->tensor, &call.err);
    wb_tensor_release(lazy);
    if (failed)
        return wblua_fail(&call);
    wblua_count_memory(L, wb_tensor_describe(result->tensor).nbytes);
    return 1;
}

const luaL_Reg wblua_tensor_functions[] = {
    {"tensor_describe", describe},
    {"tensor_from_bytes", from_bytes},
    {"tensor_raw", raw},
    {"tensor_quantize", quantize},
    {NULL, NULL},
};

/* Arrays: decoded floats in C memory. Each is a tensor over memory that we may write to. */
#include "binding.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

void wblua_count_memory(lua_State *L, uint64_t bytes) {
    if (bytes >= 1024 && lua_gc(L, LUA_GCISRUNNING) > 0)
        lua_gc(L, LUA_GCSTEP, bytes / 1024 < INT_MAX ? (int)(bytes / 1024) : INT_MAX);
}

static const wb_encoding *f32(void) {
    return wb_encoding_at(0);
}

/* Pushes an array whose elements are not yet set. */
static wblua_handle *push_array(lua_State *L, const wb_encoding *type, int ndim,
                                const uint64_t *shape) {
    uint64_t size = wb_encoding_describe(type).block_bytes;
    for (int axis = 0; axis < ndim; axis++)
        if (__builtin_mul_overflow(size, shape[axis], &size) || size > LUA_MAXINTEGER)
            luaL_error(L, "the shape is too large");
    wblua_count_memory(L, size);
    wblua_handle *array = wblua_handle_new(L, WBLUA_ARRAY);
    array->elements = wb_alloc(size);
    if (!array->elements)
        luaL_error(L, "not enough memory");
    wb_error err;
    wb_memory memory = {array->elements, size, free, array->elements};
    if (wb_tensor_wrap(memory, type, ndim, shape, &array->tensor, &err))
        luaL_error(L, "%s", err.message);
    return array;
}

/* (a list of numbers, or one number for all; shape) */
static int new_array(lua_State *L) {
    uint64_t shape[WB_MAX_RANK];
    int ndim = wblua_check_shape(L, 2, shape);
    bool list = lua_istable(L, 1);
    lua_Number filler = list ? 0 : luaL_checknumber(L, 1);
    wblua_handle *array = push_array(L, f32(), ndim, shape);
    uint64_t size = wb_tensor_describe(array->tensor).size;
    if (list && lua_rawlen(L, 1) != size)
        return luaL_error(L, "the shape takes %I values, not %I", (lua_Integer)size,
                          (lua_Integer)lua_rawlen(L, 1));
    for (uint64_t i = 0; i < size; i++) {
        if (list && lua_rawgeti(L, 1, (lua_Integer)i + 1) != LUA_TNUMBER)
            return luaL_error(L, "value %I is not a number", (lua_Integer)i + 1);
        ((float *)array->elements)[i] = (float)(list ? lua_tonumber(L, -1) : filler);
        lua_pop(L, list);
    }
    return 1;
}

static wblua_handle *check_output(lua_State *L, int index, const wb_encoding *type, int ndim,
                                  const uint64_t *shape) {
    if (!luaL_testudata(L, index, "weightbox.array"))
        luaL_error(L, "out must be a weightbox array, not %s", luaL_typename(L, index));
    wblua_handle *array = wblua_handle_check(L, index, WBLUA_ARRAY);
    wb_tensor_info info = wb_tensor_describe(array->tensor);
    if (info.encoding != type || info.ndim != ndim ||
        memcmp(info.shape, shape, (size_t)ndim * sizeof *shape) != 0)
        luaL_error(L, "out must have the shape and the dtype of the result");
    lua_pushvalue(L, index);
    return array;
}

/* (tensor, first, shape, dtype, out or nil, options): decodes as many elements as the shape has. */
static int decode(lua_State *L) {
    uint64_t shape[WB_MAX_RANK];
    const wb_tensor *tensor = wblua_tensor_check(L, 1);
    uint64_t first = wblua_check_count(L, 2);
    int ndim = wblua_check_shape(L, 3, shape);
    const wb_encoding *type = wblua_check_encoding(L, 4);
    wblua_call call;
    wblua_call_start(L, 6, &call);
    if (wb_tensor_read(tensor, 0, 0, type, NULL, &call.run,
                       &call.err)) /* refuses before allocating */
        return wblua_fail(&call);
    wblua_handle *array =
        lua_isnil(L, 5) ? push_array(L, type, ndim, shape) : check_output(L, 5, type, ndim, shape);
    if (array->tensor != tensor &&
        wb_tensor_read(tensor, first, wb_tensor_describe(array->tensor).size, type, array->elements,
                       &call.run, &call.err))
        return wblua_fail(&call);
    return 1;
}

static uint64_t check_position(lua_State *L, const wb_tensor_info *info) {
    int is_integer;
    lua_Integer index = lua_tointegerx(L, 2, &is_integer);
    if (!is_integer || index < 1 || (uint64_t)index > info->size)
        luaL_error(L, "index %s is out of range: the array has %I elements",
                   luaL_tolstring(L, 2, NULL), (lua_Integer)info->size);
    return (uint64_t)index - 1;
}

/* __index. Other keys than numbers go to the function that is its upvalue. */
static int get(lua_State *L) {
    if (lua_type(L, 2) != LUA_TNUMBER) {
        lua_pushvalue(L, lua_upvalueindex(1));
        lua_insert(L, 1);
        lua_call(L, 2, 1);
        return 1;
    }
    const wblua_handle *array = wblua_handle_check(L, 1, WBLUA_ARRAY);
    wb_tensor_info info = wb_tensor_describe(array->tensor);
    uint64_t at = check_position(L, &info);
    float value;
    wb_error err;
    if (info.encoding == f32())
        value = ((const float *)array->elements)[at];
    else if (wb_tensor_read(array->tensor, at, 1, f32(), &value, NULL, &err))
        return luaL_error(L, "%s", err.message);
    lua_pushnumber(L, value);
    return 1;
}

static int set(lua_State *L) {
    const wblua_handle *array = wblua_handle_check(L, 1, WBLUA_ARRAY);
    wb_tensor_info info = wb_tensor_describe(array->tensor);
    if (info.encoding != f32())
        return luaL_error(L, "only a float32 array can be assigned to");
    ((float *)array->elements)[check_position(L, &info)] = (float)luaL_checknumber(L, 3);
    return 0;
}

static int length(lua_State *L) {
    lua_pushinteger(L, (lua_Integer)wb_tensor_describe(wblua_tensor_check(L, 1)).size);
    return 1;
}

/* (lookup): completes the arrays' metatable with the script half's fields and methods. */
static int define(lua_State *L) {
    static const luaL_Reg access[] = {
        {"__index", get}, {"__newindex", set}, {"__len", length}, {NULL, NULL}};
    luaL_checktype(L, 1, LUA_TFUNCTION);
    luaL_getmetatable(L, "weightbox.array");
    lua_pushvalue(L, 1);
    luaL_setfuncs(L, access, 1);
    return 1;
}

const luaL_Reg wblua_array_functions[] = {
    {"array_new", new_array}, {"array_decode", decode}, {"array_define", define}, {NULL, NULL}};

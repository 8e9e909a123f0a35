/* Measuring and comparing tensors. Axes and indices count from 1. */
#include "binding.h"

#include <limits.h>

/* (tensor, bins, options) */
static int stats(lua_State *L) {
    const wb_tensor *tensor = wblua_tensor_check(L, 1);
    uint64_t bins = wblua_check_count(L, 2);
    luaL_argcheck(L, bins <= 1 << 24, 2, "too many bins");
    wblua_call call;
    wblua_call_start(L, 3, &call);
    uint64_t *histogram = lua_newuserdatauv(L, bins * sizeof *histogram, 0);
    wb_stats found;
    if (wb_tensor_stats(tensor, histogram, bins, &call.run, &found, &call.err))
        return wblua_fail(&call);
    lua_createtable(L, 0, 11);
    wblua_set_count(L, "count", found.count);
    wblua_set_count(L, "zero_count", found.zeros);
    wblua_set_count(L, "nan_count", found.nans);
    wblua_set_count(L, "inf_count", found.infs);
    wblua_set_number(L, "min", found.min);
    wblua_set_number(L, "max", found.max);
    wblua_set_number(L, "mean", found.mean);
    wblua_set_number(L, "std", found.std);
    wblua_set_number(L, "kurtosis", found.kurtosis);
    lua_createtable(L, (int)bins, 0);
    for (uint64_t bin = 0; bin < bins; bin++) {
        lua_pushinteger(L, (lua_Integer)histogram[bin]);
        lua_rawseti(L, -2, (lua_Integer)bin + 1);
    }
    lua_setfield(L, -2, "histogram");
    return 1;
}

/* (tensor or nil, tensor or nil, options) */
static int diff(lua_State *L) {
    const wb_tensor *a = lua_isnil(L, 1) ? NULL : wblua_tensor_check(L, 1);
    const wb_tensor *b = lua_isnil(L, 2) ? NULL : wblua_tensor_check(L, 2);
    wblua_call call;
    wblua_call_start(L, 3, &call);
    wb_difference found;
    if (wb_tensor_diff(a, b, &call.run, &found, &call.err))
        return wblua_fail(&call);
    lua_createtable(L, 0, 6);
    wblua_set_str(L, "status", wb_cstr(wb_diff_status_name(found.status)));
    wblua_set_number(L, "max_error", found.max_error);
    wblua_set_number(L, "rmse", found.rmse);
    wblua_set_number(L, "cosine", found.cosine);
    wblua_set_number(L, "relative_error", found.relative_error);
    return 1;
}

/* (a, b, options) */
static int delta(lua_State *L) {
    const wb_tensor *a = wblua_tensor_check(L, 1), *b = wblua_tensor_check(L, 2);
    wblua_call call;
    wblua_call_start(L, 3, &call);
    wblua_handle *result = wblua_handle_new(L, WBLUA_TENSOR);
    return wb_tensor_delta(a, b, &result->tensor, &call.err) ? wblua_fail(&call) : 1;
}

/* Pushes scratch memory for as many items as a list can hold. */
static void *list_scratch(lua_State *L, uint64_t count, size_t item_size) {
    if (count > INT_MAX)
        luaL_error(L, "the result is too long for a list");
    return lua_newuserdatauv(L, count * item_size, 0);
}

static void set_numbers(lua_State *L, const char *key, const double *numbers, uint64_t count) {
    lua_createtable(L, (int)count, 0);
    for (uint64_t i = 0; i < count; i++) {
        lua_pushnumber(L, numbers[i]);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    lua_setfield(L, -2, key);
}

/* (tensor, axis, options). A negative axis counts from the last. */
static int profile(lua_State *L) {
    const wb_tensor *tensor = wblua_tensor_check(L, 1);
    wb_tensor_info info = wb_tensor_describe(tensor);
    lua_Integer given = luaL_checkinteger(L, 2);
    if (given == 0 || given > info.ndim || given < -info.ndim)
        return luaL_error(L, "there is no axis %I among its %d, counted from 1", given, info.ndim);
    int axis = (int)(given > 0 ? given - 1 : given + info.ndim);
    uint64_t length = info.shape[axis];
    wblua_call call;
    wblua_call_start(L, 3, &call);
    double *rows = list_scratch(L, length, 3 * sizeof *rows);
    wb_profile found = {rows, rows + length, rows + 2 * length};
    if (wb_tensor_profile(tensor, axis, &call.run, found, &call.err))
        return wblua_fail(&call);
    lua_createtable(L, 0, 5);
    wblua_set_str(L, "name", info.name);
    wblua_set_count(L, "axis", (uint64_t)axis + 1);
    set_numbers(L, "rms", found.rms, length);
    set_numbers(L, "peak", found.peak, length);
    set_numbers(L, "mean", found.mean, length);
    return 1;
}

static void push_outlier(lua_State *L, const wb_outlier *outlier, const wb_tensor_info *info) {
    lua_createtable(L, 0, 4);
    wblua_set_str(L, "name", info->name);
    wblua_set_number(L, "value", outlier->value);
    wblua_set_number(L, "sigmas", outlier->sigmas);
    lua_createtable(L, info->ndim, 0);
    for (int axis = 0; axis < info->ndim; axis++) {
        lua_pushinteger(L, (lua_Integer)outlier->index[axis] + 1);
        lua_rawseti(L, -2, axis + 1);
    }
    lua_setfield(L, -2, "index");
}

/* (tensor, k, options) */
static int outliers(lua_State *L) {
    const wb_tensor *tensor = wblua_tensor_check(L, 1);
    wb_tensor_info info = wb_tensor_describe(tensor);
    uint64_t k = wblua_check_count(L, 2), count = k < info.size ? k : info.size;
    wblua_call call;
    wblua_call_start(L, 3, &call);
    wb_outlier *found = list_scratch(L, count, sizeof *found);
    if (wb_tensor_outliers(tensor, count, &call.run, found, &call.err))
        return wblua_fail(&call);
    lua_createtable(L, (int)count, 0);
    for (uint64_t i = 0; i < count; i++) {
        push_outlier(L, &found[i], &info);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    return 1;
}

const luaL_Reg wblua_measure_functions[] = {
    {"tensor_stats", stats},     {"tensor_diff", diff},         {"tensor_delta", delta},
    {"tensor_profile", profile}, {"tensor_outliers", outliers}, {NULL, NULL},
};

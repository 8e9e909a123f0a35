/* Combining models. */
#include "binding.h"

static void read_weight(lua_State *L, int item, void *out) {
    if (lua_type(L, item) != LUA_TNUMBER)
        luaL_error(L, "a weight must be a number, not %s", luaL_typename(L, item));
    *(double *)out = lua_tonumber(L, item);
}

static void read_model(lua_State *L, int item, void *out) {
    *(const wb_model **)out = wblua_handle_check(L, item, WBLUA_MODEL)->model;
}

/* Gives `room` with the number in it, or NULL for a missing field. */
static const double *field_number(lua_State *L, int table, const char *key, double *room) {
    int type = lua_getfield(L, table, key);
    if (type != LUA_TNIL && type != LUA_TNUMBER)
        luaL_error(L, "%s must be a number, not %s", key, lua_typename(L, type));
    *room = lua_tonumber(L, -1);
    lua_pop(L, 1);
    return type == LUA_TNIL ? NULL : room;
}

void wblua_read_combining(lua_State *L, int table, size_t count, const wblua_call *call,
                          wblua_combining *out) {
    wb_combine_options *options = &out->options;
    *options = (wb_combine_options){.method = wblua_field_text(L, table, "method"),
                                    .density = field_number(L, table, "density", &out->density),
                                    .t = field_number(L, table, "t", &out->t),
                                    .seed = wblua_field_count(L, table, "seed", INT64_MAX),
                                    .run = call->run};
    out->normalize = wblua_field_flag(L, table, "normalize");
    if (lua_getfield(L, table, "normalize") != LUA_TNIL)
        options->normalize = &out->normalize;
    size_t given = count;
    if (lua_getfield(L, table, "weights") != LUA_TNIL)
        options->weights = wblua_convert_each(L, -1, sizeof(double), read_weight, &given);
    if (given != count)
        luaL_error(L, "there must be a weight for each of the %I to combine", (lua_Integer)count);
}

/* (models, base or nil, options) */
static int combine(lua_State *L) {
    size_t count;
    const wb_model **models =
        wblua_convert_each(L, 1, sizeof(const wb_model *), read_model, &count);
    wblua_call call;
    wblua_combining how;
    wblua_call_start(L, 3, &call);
    wblua_read_combining(L, 3, count, &call, &how);
    if (!lua_isnil(L, 2))
        read_model(L, 2, (void *)&how.options.base);
    wblua_handle *result = wblua_handle_new(L, WBLUA_MODEL);
    return wb_combine(models, count, &how.options, &result->model, &call.err) ? wblua_fail(&call)
                                                                              : 1;
}

const luaL_Reg wblua_combine_functions[] = {{"combine", combine}, {NULL, NULL}};

/* Functions over models, and their metadata values. */
#include "binding.h"

#include <string.h>

/* A model holds a descriptor and a mapping, which the collector would otherwise see as nothing. */
enum { MODEL_WEIGHT = 64 * 1024 };

static wb_model *check_model(lua_State *L, int index) {
    return wblua_handle_check(L, index, WBLUA_MODEL)->model;
}

static wb_table check_table(lua_State *L, int index) {
    static const char *const tables[] = {"metadata", "header", "files", NULL};
    return (wb_table)luaL_checkoption(L, index, NULL, tables);
}

wb_open_options wblua_open_options(lua_State *L, int options, const wblua_call *call) {
    wb_open_options result = {.run = call->run};
    wblua_read_options(L, options, WB_OPEN_OPTIONS, &result);
    wblua_count_memory(L, MODEL_WEIGHT);
    return result;
}

static int open_model(lua_State *L) {
    const char *path = wblua_check_path(L, 1);
    wblua_call call;
    wblua_call_start(L, 2, &call);
    wb_open_options options = wblua_open_options(L, 2, &call);
    wblua_handle *result = wblua_handle_new(L, WBLUA_MODEL);
    return wb_open(path, &options, &result->model, &call.err) ? wblua_fail(&call) : 1;
}

/* For the calls that can fail only by misuse, or for lack of memory. */
static int finish(lua_State *L, wb_status status, const wb_error *err, int results) {
    return status ? luaL_error(L, "%s", err->message) : results;
}

static int unpack(lua_State *L) {
    const wb_model *model = check_model(L, 1);
    wblua_call call;
    wblua_call_start(L, 2, &call);
    if (wb_model_unpack(model, &wblua_handle_new(L, WBLUA_MODEL)->model, &call.err))
        return wblua_fail(&call);
    return 1;
}

/* Gives both models, under the first one's names. */
static int line_up(lua_State *L) {
    const wb_model *a = check_model(L, 1), *b = check_model(L, 2);
    wblua_call call = {.L = L};
    wblua_handle *first = wblua_handle_new(L, WBLUA_MODEL);
    wblua_handle *second = wblua_handle_new(L, WBLUA_MODEL);
    return wb_model_line_up(a, b, &first->model, &second->model, &call.err) ? wblua_fail(&call) : 2;
}

static int family_descriptions(lua_State *L) {
    lua_newtable(L);
    for (size_t i = 0; wb_family_description(i); i++) {
        lua_pushstring(L, wb_family_description(i));
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    return 1;
}

static int new_model(lua_State *L) {
    const wb_model *like = lua_isnoneornil(L, 1) ? NULL : check_model(L, 1);
    wb_error err;
    return finish(L, wb_model_new(like, &wblua_handle_new(L, WBLUA_MODEL)->model, &err), &err, 1);
}

/* Gives the tensor count, the format and the path. */
static int describe(lua_State *L) {
    const wb_model *model = check_model(L, 1);
    lua_pushinteger(L, (lua_Integer)wb_model_count(model));
    lua_pushstring(L, wb_model_format(model));
    lua_pushstring(L, wb_model_path(model));
    return 3;
}

/* (model, pattern or nil) */
static int names(lua_State *L) {
    const wb_model *model = check_model(L, 1);
    wb_str pattern = lua_isnoneornil(L, 2) ? wb_cstr("*") : wblua_check_str(L, 2);
    const wb_tensor *tensor;
    lua_Integer count = 0;
    lua_newtable(L);
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++) {
        wb_str name = wb_tensor_describe(tensor).name;
        if (wb_glob_match(pattern, name)) {
            lua_pushlstring(L, name.data, name.size);
            lua_rawseti(L, -2, ++count);
        }
    }
    return 1;
}

static int get(lua_State *L) {
    const wb_model *model = check_model(L, 1);
    wb_str name = wblua_check_str(L, 2);
    wblua_call call = {.L = L};
    wblua_handle *result = wblua_handle_new(L, WBLUA_TENSOR);
    const wb_tensor *tensor;
    if (wb_model_get(model, name, &tensor, &call.err))
        return wblua_fail(&call);
    result->tensor = wb_tensor_retain(tensor);
    return 1;
}

static int has(lua_State *L) {
    lua_pushboolean(L, wb_model_find(check_model(L, 1), wblua_check_str(L, 2)) != NULL);
    return 1;
}

static int add(lua_State *L) {
    wb_error err;
    return finish(
        L, wb_model_add(check_model(L, 1), wblua_check_str(L, 2), wblua_tensor_check(L, 3), &err),
        &err, 0);
}

static int fingerprint(lua_State *L) {
    const wb_model *model = check_model(L, 1);
    wblua_call call;
    wblua_call_start(L, 2, &call);
    char hex[WB_DIGEST_HEX];
    if (wb_model_fingerprint(model, &call.run, hex, &call.err))
        return wblua_fail(&call);
    lua_pushstring(L, hex);
    return 1;
}

static int keys(lua_State *L) {
    const wb_model *model = check_model(L, 1);
    wb_table table = check_table(L, 2);
    wb_str key;
    lua_newtable(L);
    for (size_t i = 0; wb_model_entry(model, table, i, &key); i++) {
        lua_pushlstring(L, key.data, key.size);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    return 1;
}

/* A u64 above Lua's integers becomes a float. JSON stays text here. */
void wblua_push_value(lua_State *L, wb_value value) {
    int64_t whole;
    double real;
    wb_value item;
    luaL_checkstack(L, 2, NULL);
    if (value.type == WB_TYPE_ARRAY) {
        lua_newtable(L);
        for (lua_Integer i = 1; wb_value_next(&value, &item); i++) {
            wblua_push_value(L, item);
            lua_rawseti(L, -2, i);
        }
    } else if (value.type == WB_TYPE_BOOL) {
        lua_pushboolean(L, value.bits != 0);
    } else if (wb_value_to_int(&value, &whole)) {
        lua_pushinteger(L, whole);
    } else if (wb_value_to_float(&value, &real)) {
        lua_pushnumber(L, real);
    } else {
        lua_pushlstring(L, value.data.data, value.data.size);
    }
}

void wblua_push_fields(lua_State *L, const wb_value *value) {
    lua_createtable(L, 0, 6);
    wblua_set_str(L, "type", wb_cstr(wb_type_name(value->type)));
    wblua_set_str(L, "item_type", wb_cstr(wb_type_name(value->item_type)));
    wblua_set_count(L, "count", value->count);
    wblua_set_count(L, "bits", value->bits);
    wblua_set_str(L, "data", value->data);
    wblua_set_flag(L, "untyped", value->untyped);
}

/* (model, table, key, as_fields): gives the value and the name of its type. */
static int lookup(lua_State *L) {
    const wb_value *value =
        wb_model_lookup(check_model(L, 1), check_table(L, 2), wblua_check_str(L, 3));
    if (!value)
        return 0;
    if (lua_toboolean(L, 4))
        wblua_push_fields(L, value);
    else
        wblua_push_value(L, *value);
    lua_pushstring(L, wb_type_name(value->type));
    return 2;
}

static wb_type field_type(lua_State *L, int table, const char *key) {
    const char *name = wblua_field_text(L, table, key);
    wb_type type = WB_TYPE_U8;
    while (name && wb_type_name(type) && strcmp(wb_type_name(type), name) != 0)
        type++;
    if (!wb_type_name(type))
        luaL_error(L, "unknown value type '%s'", name);
    return type;
}

void wblua_check_value(lua_State *L, int index, wb_value *out) {
    index = lua_absindex(L, index);
    luaL_checktype(L, index, LUA_TTABLE);
    lua_getfield(L, index, "bits");
    *out = (wb_value){
        .type = field_type(L, index, "type"),
        .item_type = field_type(L, index, "item_type"),
        .count = wblua_field_count(L, index, "count", LUA_MAXINTEGER),
        .bits = (uint64_t)lua_tointeger(L, -1),
        .data = wblua_field_str(L, index, "data"),
        .untyped = wblua_field_flag(L, index, "untyped"),
    };
    lua_pop(L, 1);
}

/* (fields) */
static int decode_value(lua_State *L) {
    wb_value value;
    wblua_check_value(L, 1, &value);
    wblua_push_value(L, value);
    return 1;
}

/* (model, table, key, fields) */
static int set(lua_State *L) {
    wb_value value;
    wb_error err;
    wblua_check_value(L, 4, &value);
    return finish(
        L, wb_model_set(check_model(L, 1), check_table(L, 2), wblua_check_str(L, 3), &value, &err),
        &err, 0);
}

const luaL_Reg wblua_model_functions[] = {
    {"model_open", open_model},
    {"model_new", new_model},
    {"model_describe", describe},
    {"model_names", names},
    {"model_get", get},
    {"model_has", has},
    {"model_add", add},
    {"model_fingerprint", fingerprint},
    {"model_keys", keys},
    {"model_lookup", lookup},
    {"model_set", set},
    {"model_unpack", unpack},
    {"model_line_up", line_up},
    {"family_descriptions", family_descriptions},
    {"value_decode", decode_value},
    {NULL, NULL},
};

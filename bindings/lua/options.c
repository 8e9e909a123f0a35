/* The core's table of options, to and from Lua. */
#include "binding.h"

#include <string.h>

static wb_status read_option(lua_State *L, int given, const wb_option *option, void *options,
                             wb_error *err) {
    int type = lua_getfield(L, given, option->name);
    bool is_size_text = option->type == WB_OPTION_SIZE && type == LUA_TSTRING;
    lua_pop(L, 1);
    if (type == LUA_TNIL)
        return WB_OK;
    if (option->type == WB_OPTION_TEXT || option->type == WB_OPTION_PATH || is_size_text)
        return wb_option_set_text(option, options, wblua_field_text(L, given, option->name), err);
    uint64_t number = option->type == WB_OPTION_FLAG
                          ? wblua_field_flag(L, given, option->name)
                          : wblua_field_count(L, given, option->name, LUA_MAXINTEGER);
    return wb_option_set_number(option, options, number, err);
}

void wblua_read_options(lua_State *L, int given, wb_option_table table, void *options) {
    const wb_option *option;
    wb_error err;
    for (size_t i = 0; (option = wb_option_at(table, i)); i++)
        if (read_option(L, given, option, options, &err))
            luaL_error(L, "%s", err.message);
}

void wblua_push_option_names(lua_State *L, wb_option_table table) {
    const wb_option *option;
    luaL_Buffer names;
    luaL_buffinit(L, &names);
    for (size_t i = 0; (option = wb_option_at(table, i)); i++) {
        luaL_addstring(&names, i ? " " : "");
        luaL_addstring(&names, option->name);
    }
    luaL_pushresult(&names);
}

static void push_hint(lua_State *L, const wb_hint *hint) {
    const char *value = hint->value;
    if (!value)
        lua_pushstring(L, hint->option);
    else if (hint->tensor[0])
        lua_pushfstring(L, "%s = {[\"%s\"] = \"%s\"}", hint->option, hint->tensor, value);
    else if (!strcmp(value, "true") || !strcmp(value, "false") ||
             !value[strspn(value, "0123456789")])
        lua_pushfstring(L, "%s = %s", hint->option, value);
    else
        lua_pushfstring(L, "%s = \"%s\"", hint->option, value);
}

void wblua_push_message(lua_State *L, const char *text, const wb_hint *hint) {
    lua_pushlstring(L, text, strlen(text) - hint->size);
    if (hint->option) {
        push_hint(L, hint);
        lua_concat(L, 2);
    }
}

/* Errors, progress callbacks, and the arguments that many functions share. */
#include "binding.h"

#include <string.h>
#include <time.h>

#define POLL_SECONDS 0.05

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static int do_nothing(lua_State *L) {
    (void)L;
    return 0;
}

/* The error is raised again once the core has unwound. Even a function that does nothing is worth
 * calling: that is when the interpreter's Ctrl-C hook fires. */
static bool poll_lua(void *user, uint64_t done, uint64_t total) {
    wblua_call *call = user;
    lua_State *L = call->L;
    if (call->raised || now() - call->polled_at < POLL_SECONDS || !lua_checkstack(L, 3))
        return !call->raised;
    lua_pushvalue(L, call->progress);
    lua_pushinteger(L, (lua_Integer)done);
    lua_pushinteger(L, (lua_Integer)total);
    ++*call->depth;
    call->raised = lua_pcall(L, 2, 0, 0) != LUA_OK;
    --*call->depth;
    if (call->raised)
        lua_replace(L, call->progress);
    call->polled_at = now();
    return !call->raised;
}

void wblua_call_start(lua_State *L, int options, wblua_call *call) {
    luaL_checktype(L, options, LUA_TTABLE);
    call->run = (wb_run){(int)wblua_field_count(L, options, "threads", 1 << 16), poll_lua, call};
    if (lua_getfield(L, options, "progress") != LUA_TFUNCTION) {
        if (lua_toboolean(L, -1))
            luaL_error(L, "progress must be a function");
        lua_pop(L, 1);
        lua_pushcfunction(L, do_nothing);
    }
    call->L = L;
    call->progress = lua_gettop(L);
    call->depth = wblua_callback_depth(L);
    call->raised = false;
    call->polled_at = 0;
}

int wblua_fail(wblua_call *call) {
    static const char *const kinds[] = {
        [WB_ERR_FORMAT] = "FormatError",   [WB_ERR_CHECKSUM] = "ChecksumError",
        [WB_ERR_LINEAGE] = "LineageError", [WB_ERR_UNSUPPORTED] = "UnsupportedError",
        [WB_ERR_IO] = "OSError",           [WB_ERR_MEMORY] = "MemoryError",
        [WB_ERR_NOT_FOUND] = "KeyError",   [WB_ERR_DATA] = "DataError"};
    lua_State *L = call->L;
    if (call->raised) {
        lua_pushvalue(L, call->progress);
        return lua_error(L);
    }
    luaL_pushfail(L);
    wblua_push_message(L, call->err.message, &call->err.hint);
    if (!kinds[call->err.status])
        return luaL_error(L, "%s", lua_tostring(L, -1));
    lua_pushstring(L, kinds[call->err.status]);
    return 3;
}

/* Numbers are refused: the string made from one would not be the table's to keep alive. */
static wb_str string_at(lua_State *L, int index, const char *what) {
    wb_str text;
    if (lua_type(L, index) != LUA_TSTRING)
        luaL_error(L, "%s must be a string, not %s", what, luaL_typename(L, index));
    text.data = lua_tolstring(L, index, &text.size);
    return text;
}

static const char *text_at(lua_State *L, int index, const char *what) {
    wb_str text = string_at(L, index, what);
    if (strlen(text.data) != text.size)
        luaL_error(L, "%s must not hold a NUL", what);
    return text.data;
}

static uint64_t count_at(lua_State *L, int index, const char *what, uint64_t most) {
    int is_integer;
    lua_Integer count = lua_tointegerx(L, index, &is_integer);
    if (!is_integer || count < 0 || (uint64_t)count > most)
        luaL_error(L, "%s must be a whole number from 0 to %I, not %s", what, (lua_Integer)most,
                   luaL_tolstring(L, index, NULL));
    return (uint64_t)count;
}

wb_str wblua_check_str(lua_State *L, int index) {
    return string_at(L, index, "a name");
}

const char *wblua_check_path(lua_State *L, int index) {
    return text_at(L, index, "a path");
}

uint64_t wblua_check_count(lua_State *L, int index) {
    return count_at(L, index, "a size or offset", LUA_MAXINTEGER);
}

const wb_encoding *wblua_check_encoding(lua_State *L, int index) {
    const wb_encoding *encoding = NULL;
    wb_error err;
    if (wb_encoding_find(text_at(L, index, "an encoding"), &encoding, &err))
        luaL_error(L, "%s", err.message);
    return encoding;
}

int wblua_check_shape(lua_State *L, int index, uint64_t shape[WB_MAX_RANK]) {
    if (!lua_istable(L, index) || lua_rawlen(L, index) > WB_MAX_RANK)
        luaL_error(L, "a shape is a list of at most %d sizes", WB_MAX_RANK);
    int ndim = (int)lua_rawlen(L, index);
    for (int axis = 0; axis < ndim; axis++) {
        lua_rawgeti(L, index, axis + 1);
        shape[axis] = wblua_check_count(L, -1);
        lua_pop(L, 1);
    }
    return ndim;
}

wb_str wblua_field_str(lua_State *L, int table, const char *key) {
    wb_str text = lua_getfield(L, table, key) ? string_at(L, -1, key) : (wb_str){NULL, 0};
    lua_pop(L, 1);
    return text;
}

const char *wblua_field_text(lua_State *L, int table, const char *key) {
    const char *text = lua_getfield(L, table, key) ? text_at(L, -1, key) : NULL;
    lua_pop(L, 1);
    return text;
}

uint64_t wblua_field_count(lua_State *L, int table, const char *key, uint64_t most) {
    uint64_t count = lua_getfield(L, table, key) ? count_at(L, -1, key, most) : 0;
    lua_pop(L, 1);
    return count;
}

bool wblua_field_flag(lua_State *L, int table, const char *key) {
    lua_getfield(L, table, key);
    bool flag = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return flag;
}

void *wblua_convert_each(lua_State *L, int index, size_t item_size,
                         void (*convert)(lua_State *L, int item, void *out), size_t *count) {
    index = lua_absindex(L, index);
    luaL_checktype(L, index, LUA_TTABLE);
    *count = lua_rawlen(L, index);
    char *items = memset(lua_newuserdatauv(L, *count * item_size, 0), 0, *count * item_size);
    for (size_t i = 0; i < *count; i++) {
        lua_rawgeti(L, index, (lua_Integer)i + 1);
        int item = lua_gettop(L);
        convert(L, item, items + i * item_size);
        lua_settop(L, item - 1);
    }
    return items;
}

void wblua_set_str(lua_State *L, const char *key, wb_str text) {
    lua_pushlstring(L, text.data, text.size);
    lua_setfield(L, -2, key);
}

void wblua_set_count(lua_State *L, const char *key, uint64_t count) {
    lua_pushinteger(L, (lua_Integer)count);
    lua_setfield(L, -2, key);
}

void wblua_set_number(lua_State *L, const char *key, double number) {
    lua_pushnumber(L, number);
    lua_setfield(L, -2, key);
}

void wblua_set_flag(lua_State *L, const char *key, bool flag) {
    lua_pushboolean(L, flag);
    lua_setfield(L, -2, key);
}

/* Userdata that own the core's objects. */
#include "binding.h"

#include <stdlib.h>

static const char *const type_names[] = {"weightbox.model",  "weightbox.tensor", "weightbox.array",
                                         "weightbox.report", "weightbox.log",    "weightbox.writer",
                                         "weightbox.memory"};

static const char depth_key;

int *wblua_callback_depth(lua_State *L) {
    lua_rawgetp(L, LUA_REGISTRYINDEX, &depth_key);
    int *depth = lua_touserdata(L, -1);
    lua_pop(L, 1);
    return depth;
}

static wblua_handle *any_handle(lua_State *L, int index) {
    wblua_handle *handle = NULL;
    for (size_t i = 0; i < sizeof type_names / sizeof *type_names && !handle; i++)
        handle = luaL_testudata(L, index, type_names[i]);
    luaL_argexpected(L, handle != NULL, index, "weightbox handle");
    return handle;
}

static int release(lua_State *L) {
    wblua_handle *handle = any_handle(L, 1), owned = *handle;
    handle->closed = true;
    handle->any = NULL;
    switch (owned.kind) {
    case WBLUA_MODEL:
        wb_model_release(owned.model);
        break;
    case WBLUA_TENSOR:
    case WBLUA_ARRAY:
        wb_tensor_release(owned.tensor);
        break;
    case WBLUA_REPORT:
        wb_report_free(owned.report);
        break;
    case WBLUA_LOG:
        wb_log_free(owned.log);
        break;
    case WBLUA_SPOOL:
        wb_spool_free(owned.spool);
        break;
    case WBLUA_MEMORY:
        free(owned.any);
        break;
    }
    return 0;
}

/* A callback or a finalizer can interrupt a function that is using the handle. Then it is only
 * marked, and the collector releases it. */
int wblua_handle_close(lua_State *L) {
    any_handle(L, 1)->closed = true;
    bool interrupting = *wblua_callback_depth(L) > 0 || lua_gc(L, LUA_GCISRUNNING) < 0;
    return interrupting ? 0 : release(L);
}

void wblua_handles_start(lua_State *L) {
    if (!wblua_callback_depth(L)) {
        *(int *)lua_newuserdatauv(L, sizeof(int), 0) = 0;
        lua_rawsetp(L, LUA_REGISTRYINDEX, &depth_key);
    }
    static const luaL_Reg lifetime[] = {
        {"__gc", release}, {"__close", wblua_handle_close}, {NULL, NULL}};
    for (size_t i = 0; i < sizeof type_names / sizeof *type_names; i++) {
        luaL_newmetatable(L, type_names[i]);
        luaL_setfuncs(L, lifetime, 0);
        lua_pop(L, 1);
    }
}

wblua_handle *wblua_handle_new(lua_State *L, wblua_kind kind) {
    wblua_handle *handle = lua_newuserdatauv(L, sizeof *handle, 0);
    *handle = (wblua_handle){.kind = kind};
    luaL_setmetatable(L, type_names[kind]);
    return handle;
}

wblua_handle *wblua_handle_check(lua_State *L, int index, wblua_kind kind) {
    wblua_handle *handle = luaL_checkudata(L, index, type_names[kind]);
    if (handle->closed || !handle->any)
        luaL_error(L, "the %s is closed", type_names[kind] + sizeof "weightbox");
    return handle;
}

const wb_tensor *wblua_tensor_check(lua_State *L, int index) {
    bool array = luaL_testudata(L, index, type_names[WBLUA_ARRAY]) != NULL;
    return wblua_handle_check(L, index, array ? WBLUA_ARRAY : WBLUA_TENSOR)->tensor;
}

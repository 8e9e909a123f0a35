/* The module table, and what it says about the library. */
#include "binding.h"

static int isa(lua_State *L) {
    lua_pushstring(L, wb_isa());
    return 1;
}

static int role(lua_State *L) {
    wb_role found = wb_role_of(wblua_check_str(L, 1));
    lua_createtable(L, 0, 5);
    if (found.name.size)
        wblua_set_str(L, "name", found.name);
    if (found.layer >= 0)
        wblua_set_count(L, "layer", (uint64_t)found.layer);
    if (found.expert >= 0)
        wblua_set_count(L, "expert", (uint64_t)found.expert);
    wblua_set_str(L, "parameter", found.parameter);
    wblua_set_str(L, "prefix", found.prefix);
    return 1;
}

static void push_encodings(lua_State *L) {
    lua_newtable(L);
    for (size_t i = 0; wb_encoding_at(i); i++) {
        wb_encoding_info row = wb_encoding_describe(wb_encoding_at(i));
        lua_createtable(L, 0, 6);
        wblua_set_str(L, "name", wb_cstr(row.name));
        if (row.dtype)
            wblua_set_str(L, "dtype", wb_cstr(row.dtype));
        wblua_set_count(L, "block_elements", row.block_elements);
        wblua_set_count(L, "block_bytes", row.block_bytes);
        wblua_set_flag(L, "decodes", row.decodes);
        wblua_set_flag(L, "encodes", row.encodes);
        lua_setfield(L, -2, row.name);
    }
}

__attribute__((visibility("default"))) int luaopen_weightbox_core(lua_State *L);

int luaopen_weightbox_core(lua_State *L) {
    static const luaL_Reg library[] = {
        {"isa", isa}, {"role", role}, {"close", wblua_handle_close}, {NULL, NULL}};
    const luaL_Reg *const parts[] = {
        wblua_tensor_functions,  wblua_array_functions,   wblua_model_functions,
        wblua_write_functions,   wblua_lineage_functions, wblua_view_functions,
        wblua_measure_functions, wblua_json_functions,    wblua_combine_functions};
    wb_error err;
    if (wb_isa_check(&err))
        return luaL_error(L, "%s", err.message);
    wblua_handles_start(L);
    luaL_newlib(L, library);
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        luaL_setfuncs(L, parts[i], 0);
    wblua_set_str(L, "VERSION", wb_cstr(wb_version()));
    wblua_push_option_names(L, WB_WRITE_OPTIONS);
    lua_setfield(L, -2, "WRITE_OPTIONS");
    wblua_push_option_names(L, WB_OPEN_OPTIONS);
    lua_setfield(L, -2, "OPEN_OPTIONS");
    lua_newtable(L);
    for (size_t i = 0; wb_scheme_name(i); i++) {
        lua_pushstring(L, wb_scheme_name(i));
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    lua_setfield(L, -2, "SCHEMES");
    push_encodings(L);
    lua_setfield(L, -2, "ENCODINGS");
    return 1;
}

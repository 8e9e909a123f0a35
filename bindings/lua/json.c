/* The core's JSON, to and from Lua's values. */
#include "binding.h"

/* Where decode's arguments are. */
enum { TEXT = 1, NULL_VALUE, OBJECT_METATABLE };

/* Pushes the value of a node, and gives the node that follows all its children. */
static const wb_json_node *push_node(lua_State *L, const wb_json_node *node) {
    const wb_json_node *next = node + 1;
    luaL_checkstack(L, 3, NULL);
    if (node->kind == WB_NODE_NULL) {
        lua_pushvalue(L, NULL_VALUE);
    } else if (node->kind == WB_NODE_VALUE) {
        wblua_push_value(L, node->value);
    } else if (node->kind == WB_NODE_ARRAY) {
        lua_createtable(L, (int)node->count, 0);
        for (size_t i = 1; i <= node->count; i++) {
            next = push_node(L, next);
            lua_rawseti(L, -2, (lua_Integer)i);
        }
    } else {
        lua_createtable(L, 0, (int)node->count);
        for (size_t i = 0; i < node->count; i++) {
            lua_pushlstring(L, next->key.data, next->key.size);
            next = push_node(L, next);
            lua_rawset(L, -3);
        }
        lua_pushvalue(L, OBJECT_METATABLE);
        lua_setmetatable(L, -2);
    }
    return next;
}

static int decode(lua_State *L) {
    wb_str text;
    text.data = luaL_checklstring(L, TEXT, &text.size);
    luaL_checktype(L, OBJECT_METATABLE, LUA_TTABLE);
    wblua_call call = {.L = L};
    wblua_handle *owner = wblua_handle_new(L, WBLUA_MEMORY);
    lua_toclose(L, -1);
    wb_json_node *nodes;
    if (wb_json_decode(text, &nodes, &call.err))
        return wblua_fail(&call);
    owner->any = nodes;
    push_node(L, nodes);
    return 1;
}

static wb_value check_scalar(lua_State *L, int index) {
    if (lua_isboolean(L, index))
        return wb_value_from_int(WB_TYPE_BOOL, lua_toboolean(L, index));
    if (lua_isinteger(L, index))
        return wb_value_from_int(WB_TYPE_I64, lua_tointeger(L, index));
    if (lua_type(L, index) == LUA_TNUMBER)
        return wb_value_from_float(WB_TYPE_F64, lua_tonumber(L, index));
    if (lua_type(L, index) != LUA_TSTRING)
        luaL_error(L, "JSON cannot hold a %s", luaL_typename(L, index));
    return wb_value_from_text(WB_TYPE_STRING, wblua_check_str(L, index));
}

/* {kind, key, count, value} */
static void read_node(lua_State *L, int item, void *out) {
    static const char *const kinds[] = {[WB_NODE_NULL] = "null",
                                        [WB_NODE_VALUE] = "value",
                                        [WB_NODE_ARRAY] = "array",
                                        [WB_NODE_OBJECT] = "object",
                                        NULL};
    wb_json_node *node = out;
    node->key = wblua_field_str(L, item, "key");
    node->count = wblua_field_count(L, item, "count", LUA_MAXINTEGER);
    lua_getfield(L, item, "kind");
    node->kind = (wb_node_kind)luaL_checkoption(L, -1, NULL, kinds);
    lua_getfield(L, item, "value");
    if (node->kind == WB_NODE_VALUE)
        node->value = check_scalar(L, -1);
}

/* (nodes, indent) */
static int encode(lua_State *L) {
    bool indent = lua_toboolean(L, 2);
    size_t count;
    const wb_json_node *nodes = wblua_convert_each(L, 1, sizeof *nodes, read_node, &count);
    wblua_call call = {.L = L};
    wblua_handle *owner = wblua_handle_new(L, WBLUA_MEMORY);
    lua_toclose(L, -1);
    char *text;
    if (wb_json_encode(nodes, count, indent, &text, &call.err))
        return wblua_fail(&call);
    owner->any = text;
    lua_pushstring(L, text);
    return 1;
}

const luaL_Reg wblua_json_functions[] = {
    {"json_decode", decode}, {"json_encode", encode}, {NULL, NULL}};

/* weightbox.core: the C API as plain functions over handles. The classes are written in Lua.
 *
 * Any Lua call that allocates may longjmp, so each function checks its arguments, makes the
 * userdata that will own the result, calls the core, and only then pushes. Scratch memory is
 * userdata too. */
#ifndef WB_LUA_BINDING_H
#define WB_LUA_BINDING_H

#include <lauxlib.h>
#include <lua.h>

#include "weightbox_private.h"

#if LUA_VERSION_NUM != 504
#error "weightbox needs Lua 5.4"
#endif

extern const luaL_Reg wblua_tensor_functions[], wblua_array_functions[], wblua_model_functions[],
    wblua_write_functions[], wblua_lineage_functions[], wblua_view_functions[],
    wblua_measure_functions[], wblua_json_functions[], wblua_combine_functions[];

/* ---- handle.c ---- */

typedef enum wblua_kind {
    WBLUA_MODEL,
    WBLUA_TENSOR,
    WBLUA_ARRAY,
    WBLUA_REPORT,
    WBLUA_LOG,
    WBLUA_SPOOL,
    WBLUA_MEMORY /* from malloc */
} wblua_kind;

typedef struct wblua_handle {
    wblua_kind kind;
    bool closed;
    union {
        void *any;
        wb_model *model;
        wb_tensor *tensor; /* of an array too */
        wb_report *report;
        wb_log *log;
        wb_spool *spool;
    };
    void *elements; /* an array's, which its tensor owns */
} wblua_handle;

void wblua_handles_start(lua_State *L);
/* Pushes an empty handle, for the core to fill. */
wblua_handle *wblua_handle_new(lua_State *L, wblua_kind kind);
/* Raises unless the value is an open handle of that kind. */
wblua_handle *wblua_handle_check(lua_State *L, int index, wblua_kind kind);
/* A tensor's or an array's. */
const wb_tensor *wblua_tensor_check(lua_State *L, int index);
int wblua_handle_close(lua_State *L);
/* While this count is above 0, a callback is running, and its caller may be using any handle. */
int *wblua_callback_depth(lua_State *L);

/* ---- call.c ---- */

typedef struct wblua_call {
    lua_State *L;
    wb_run run;
    wb_error err;
    int progress; /* where the callback is on the stack; after it fails, its error is there */
    int *depth;
    bool raised;
    double polled_at;
} wblua_call;

/* Takes `threads` and `progress` from the table at `options`. Pushes one value. */
void wblua_call_start(lua_State *L, int options, wblua_call *call);
/* After a failure: returns nil, a message and its kind; or raises, for misuse and callbacks. */
int wblua_fail(wblua_call *call);

wb_str wblua_check_str(lua_State *L, int index);
const char *wblua_check_path(lua_State *L, int index);
uint64_t wblua_check_count(lua_State *L, int index);
const wb_encoding *wblua_check_encoding(lua_State *L, int index);
/* Returns the number of axes. */
int wblua_check_shape(lua_State *L, int index, uint64_t shape[WB_MAX_RANK]);

/* Fields of a table that the script half built, and that stays on the stack: strings are borrowed.
 * A missing field gives NULL, 0 or false. */
wb_str wblua_field_str(lua_State *L, int table, const char *key);
const char *wblua_field_text(lua_State *L, int table, const char *key);
uint64_t wblua_field_count(lua_State *L, int table, const char *key, uint64_t most);
bool wblua_field_flag(lua_State *L, int table, const char *key);

/* Pushes scratch memory with a C item for each item of the list at `index`. */
void *wblua_convert_each(lua_State *L, int index, size_t item_size,
                         void (*convert)(lua_State *L, int item, void *out), size_t *count);

/* These set a field of the table on top of the stack. */
void wblua_set_str(lua_State *L, const char *key, wb_str text);
void wblua_set_count(lua_State *L, const char *key, uint64_t count);
void wblua_set_number(lua_State *L, const char *key, double number);
void wblua_set_flag(lua_State *L, const char *key, bool flag);

/* ---- options.c ---- */

/* Sets each of the core's options that the table at `given` holds. Text is borrowed. */
void wblua_read_options(lua_State *L, int given, wb_option_table table, void *options);
/* One string, with spaces between the names. */
void wblua_push_option_names(lua_State *L, wb_option_table table);
/* A message, with its hint in Lua's spelling. */
void wblua_push_message(lua_State *L, const char *text, const wb_hint *hint);

/* ---- combine.c ---- */

/* The options, with the values that they point at. */
typedef struct wblua_combining {
    wb_combine_options options;
    double density, t;
    bool normalize;
} wblua_combining;

/* All but the base, for that many models. It leaves values on the stack. */
void wblua_read_combining(lua_State *L, int table, size_t count, const wblua_call *call,
                          wblua_combining *out);

/* ---- array.c, model.c and write.c ---- */

/* Tells the collector of memory that it cannot see. */
void wblua_count_memory(lua_State *L, uint64_t bytes);

/* A value as Lua's own, or as a table of the fields of wb_value, which wblua_check_value reads. */
void wblua_push_value(lua_State *L, wb_value value);
void wblua_push_fields(lua_State *L, const wb_value *value);
void wblua_check_value(lua_State *L, int index, wb_value *out);
wb_open_options wblua_open_options(lua_State *L, int options, const wblua_call *call);
void wblua_push_report(lua_State *L, const wb_report *report);
int wblua_return_report(wblua_call *call, wb_status status, const wblua_handle *report);

#endif

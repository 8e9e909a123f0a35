/* Writing, editing and checking files, and the reports that come back. */
#include "binding.h"

#include <math.h>

static void set_notes(lua_State *L, const wb_report *report, wb_note_kind kind, const char *key) {
    const wb_note *note;
    lua_Integer count = 0;
    lua_newtable(L);
    for (size_t i = 0; (note = wb_report_note(report, i)); i++) {
        if (note->kind == kind) {
            wblua_push_message(L, note->text, &note->hint);
            lua_rawseti(L, -2, ++count);
        }
    }
    lua_setfield(L, -2, key);
}

static void push_row(lua_State *L, const wb_report_row *row) {
    lua_createtable(L, 0, 6);
    wblua_set_str(L, "name", row->name);
    wblua_set_str(L, "source_encoding", wb_cstr(wb_encoding_describe(row->source_encoding).name));
    wblua_set_str(L, "encoding", wb_cstr(wb_encoding_describe(row->encoding).name));
    wblua_set_count(L, "source_nbytes", row->source_nbytes);
    wblua_set_count(L, "nbytes", row->nbytes);
    if (!isnan(row->survived))
        wblua_set_number(L, "survived", row->survived);
    if (!isnan(row->expected_error))
        wblua_set_number(L, "expected_error", row->expected_error);
}

void wblua_push_report(lua_State *L, const wb_report *report) {
    const wb_report_row *row;
    lua_createtable(L, 0, 7);
    wblua_set_count(L, "nbytes", wb_report_size(report));
    set_notes(L, report, WB_NOTE_PROBLEM, "problems");
    set_notes(L, report, WB_NOTE_LOSS, "losses");
    set_notes(L, report, WB_NOTE_FALLBACK, "fallbacks");
    set_notes(L, report, WB_NOTE_INFO, "notes");
    set_notes(L, report, WB_NOTE_OUTPUT, "paths");
    lua_newtable(L);
    for (size_t i = 0; (row = wb_report_tensor(report, i)); i++) {
        push_row(L, row);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    lua_setfield(L, -2, "tensors");
}

int wblua_return_report(wblua_call *call, wb_status status, const wblua_handle *report) {
    if (status)
        return wblua_fail(call);
    wblua_push_report(call->L, report->report);
    return 1;
}

/* false keeps the tensor's bytes. */
static void read_choice(lua_State *L, int item, void *out) {
    if (lua_toboolean(L, item) && lua_type(L, item) != LUA_TSTRING)
        luaL_error(L, "an encoding is a name such as 'q4_k', not %s", luaL_typename(L, item));
    *(const char **)out = lua_tostring(L, item);
}

static void read_rule(lua_State *L, int item, void *out) {
    wb_rule *rule = out;
    luaL_checktype(L, item, LUA_TTABLE);
    lua_rawgeti(L, item, 1);
    rule->pattern = wblua_check_str(L, -1);
    lua_rawgeti(L, item, 2);
    read_choice(L, -1, &rule->encoding);
}

static wb_write_options read_options(lua_State *L, int table, const wb_model *model) {
    wb_write_options options = {.encoding = wblua_field_text(L, table, "encoding")};
    wblua_read_options(L, table, WB_WRITE_OPTIONS, &options);
    size_t choices = wb_model_count(model);
    if (lua_getfield(L, table, "rules") != LUA_TNIL)
        options.rules = wblua_convert_each(L, -1, sizeof(wb_rule), read_rule, &options.rule_count);
    if (lua_getfield(L, table, "choices") != LUA_TNIL)
        options.choices = wblua_convert_each(L, -1, sizeof(char *), read_choice, &choices);
    luaL_argcheck(L, choices == wb_model_count(model), table,
                  "expected one choice for each tensor");
    return options;
}

typedef struct request {
    const wb_model *model;
    const char *path;
    wb_write_options options;
    wblua_call call;
} request;

/* (model, path, options) */
static void start(lua_State *L, request *r) {
    r->model = wblua_handle_check(L, 1, WBLUA_MODEL)->model;
    r->path = wblua_check_path(L, 2);
    wblua_call_start(L, 3, &r->call);
    r->options = read_options(L, 3, r->model);
    r->options.run = r->call.run;
}

static int write_model(lua_State *L) {
    request r;
    start(L, &r);
    wblua_handle *report = wblua_handle_new(L, WBLUA_REPORT);
    wb_status status = wb_write(r.model, r.path, &r.options, &report->report, &r.call.err);
    return wblua_return_report(&r.call, status, report);
}

static int model_for_writing(lua_State *L) {
    request r;
    start(L, &r);
    wblua_handle *result = wblua_handle_new(L, WBLUA_MODEL);
    if (wb_model_for_writing(r.model, r.path, &r.options, &result->model, &r.call.err))
        return wblua_fail(&r.call);
    return 1;
}

static int spool_new(lua_State *L) {
    const char *path = wblua_check_path(L, 1);
    wblua_call call = {.L = L};
    return wb_spool_new(path, &wblua_handle_new(L, WBLUA_SPOOL)->spool, &call.err)
               ? wblua_fail(&call)
               : 1;
}

/* (spool, tensor, options) */
static int spool_add(lua_State *L) {
    wb_spool *spool = wblua_handle_check(L, 1, WBLUA_SPOOL)->spool;
    const wb_tensor *tensor = wblua_tensor_check(L, 2);
    wblua_call call;
    wblua_call_start(L, 3, &call);
    wblua_handle *parked = wblua_handle_new(L, WBLUA_TENSOR);
    return wb_spool_add(spool, tensor, &call.run, &parked->tensor, &call.err) ? wblua_fail(&call)
                                                                              : 1;
}

/* {key, fields or nil}. The value's memory is kept in the pair, as its third item. */
static void read_update(lua_State *L, int item, void *out) {
    wb_update *update = out;
    luaL_checktype(L, item, LUA_TTABLE);
    lua_rawgeti(L, item, 1);
    update->key = wblua_check_str(L, -1);
    if (lua_rawgeti(L, item, 2) == LUA_TNIL)
        return;
    wb_value *value = lua_newuserdatauv(L, sizeof *value, 0);
    wblua_check_value(L, -2, value);
    update->value = value;
    lua_rawseti(L, item, 3);
}

/* (path, updates, options) */
static int set_metadata(lua_State *L) {
    const char *path = wblua_check_path(L, 1);
    wblua_call call;
    wblua_call_start(L, 3, &call);
    size_t count;
    const wb_update *updates = wblua_convert_each(L, 2, sizeof *updates, read_update, &count);
    wblua_handle *report = wblua_handle_new(L, WBLUA_REPORT);
    return wblua_return_report(
        &call, wb_set_metadata(path, updates, count, &call.run, &report->report, &call.err),
        report);
}

static int seal(lua_State *L) {
    const char *path = wblua_check_path(L, 1);
    wblua_call call;
    wblua_call_start(L, 2, &call);
    lua_pushboolean(L, true);
    return wb_seal(path, &call.run, &call.err) ? wblua_fail(&call) : 1;
}

static int verify(lua_State *L) {
    const char *path = wblua_check_path(L, 1);
    wblua_call call;
    wblua_call_start(L, 2, &call);
    wb_verify_options options = {wblua_field_text(L, 2, "source"), wblua_field_flag(L, 2, "strict"),
                                 call.run};
    wblua_handle *report = wblua_handle_new(L, WBLUA_REPORT);
    return wblua_return_report(&call, wb_verify(path, &options, &report->report, &call.err),
                               report);
}

const luaL_Reg wblua_write_functions[] = {
    {"write", write_model},
    {"model_for_writing", model_for_writing},
    {"spool_new", spool_new},
    {"spool_add", spool_add},
    {"set_metadata", set_metadata},
    {"seal", seal},
    {"verify", verify},
    {NULL, NULL},
};

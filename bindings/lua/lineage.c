/* The history of an HK file. A ref crosses as {generation = ..., text = ...}, with either, both or
 * neither. */
#include "binding.h"

#include <string.h>

static void read_ref(lua_State *L, int index, void *out) {
    wb_ref *ref = out;
    index = lua_absindex(L, index);
    luaL_checktype(L, index, LUA_TTABLE);
    bool numbered = lua_getfield(L, index, "generation") != LUA_TNIL;
    ref->generation = lua_tointeger(L, -1);
    ref->text = wblua_field_str(L, index, "text");
    if (ref->text.data)
        ref->kind = numbered ? WB_REF_RECORD : WB_REF_TEXT;
    else
        ref->kind = numbered ? WB_REF_NUMBER : WB_REF_DEFAULT;
    lua_pop(L, 1);
}

static wb_ref check_ref(lua_State *L, int index) {
    wb_ref ref;
    read_ref(L, index, &ref);
    return ref;
}

static void push_record(lua_State *L, const wb_record *record) {
    lua_createtable(L, 0, 14);
    wblua_set_count(L, "generation", record->generation);
    if (record->parent >= 0)
        wblua_set_count(L, "parent", (uint64_t)record->parent);
    wblua_set_str(L, "id", wb_cstr(record->id));
    wblua_set_str(L, "kind", wb_cstr(record->kind));
    wblua_set_str(L, "name", record->name);
    wblua_set_str(L, "target", record->target);
    wblua_set_count(L, "timestamp", record->timestamp);
    wblua_set_count(L, "nbytes", record->nbytes);
    wblua_set_flag(L, "active", record->active);
    wblua_set_flag(L, "head", record->head);
    wblua_set_flag(L, "foreign", record->foreign);
    if (record->run_name.size)
        wblua_set_str(L, "run", record->run_name);
    if (record->details.size)
        wblua_set_str(L, "details", record->details);
    lua_createtable(L, 0, (int)record->metric_count);
    for (size_t i = 0; i < record->metric_count; i++) {
        lua_pushlstring(L, record->metrics[i].name.data, record->metrics[i].name.size);
        lua_pushnumber(L, record->metrics[i].value);
        lua_rawset(L, -3);
    }
    lua_setfield(L, -2, "metrics");
}

/* What most calls share: the path first, the options last, and two results to own. */
typedef struct request {
    const char *path;
    int options;
    wblua_call call;
    wblua_handle *log, *report;
} request;

static void start(lua_State *L, int options, request *r) {
    r->path = wblua_check_path(L, 1);
    r->options = options;
    wblua_call_start(L, options, &r->call);
    r->log = wblua_handle_new(L, WBLUA_LOG);
    r->report = wblua_handle_new(L, WBLUA_REPORT);
}

/* Gives the records and the report. */
static int return_log(lua_State *L, wb_status status, request *r) {
    if (status)
        return wblua_fail(&r->call);
    const wb_record *record;
    lua_newtable(L);
    for (size_t i = 0; (record = wb_log_record(r->log->log, i)); i++) {
        push_record(L, record);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    wblua_push_report(L, r->report->report);
    return 2;
}

/* (path, ref or nil for all, options) */
static int read_log(lua_State *L) {
    request r;
    start(L, 3, &r);
    wb_ref only = lua_isnil(L, 2) ? (wb_ref){0} : check_ref(L, 2);
    return return_log(L,
                      wb_lineage_log(r.path, lua_isnil(L, 2) ? NULL : &only, &r.call.run,
                                     &r.log->log, &r.report->report, &r.call.err),
                      &r);
}

/* (path, metric, mode or nil, run or nil, options) */
static int best(lua_State *L) {
    wb_str metric = wblua_check_str(L, 2);
    const char *mode = luaL_optstring(L, 3, NULL);
    wb_str run_name = lua_isnil(L, 4) ? (wb_str){0} : wblua_check_str(L, 4);
    const wb_record *record;
    request r;
    start(L, 5, &r);
    if (wb_lineage_log(r.path, NULL, &r.call.run, &r.log->log, NULL, &r.call.err))
        return wblua_fail(&r.call);
    if (run_name.data ? wb_log_best_of_run(r.log->log, run_name, metric, mode, &record, &r.call.err)
                      : wb_log_best(r.log->log, metric, mode, &record, &r.call.err))
        return wblua_fail(&r.call);
    push_record(L, record);
    return 1;
}

/* (path, ref, size, options) */
static int payload(lua_State *L) {
    wb_ref ref = check_ref(L, 2);
    uint64_t size = wblua_check_count(L, 3);
    request r;
    start(L, 4, &r);
    luaL_Buffer bytes;
    if (wb_lineage_payload(r.path, ref, luaL_buffinitsize(L, &bytes, size), size, &r.call.run,
                           &r.call.err))
        return wblua_fail(&r.call);
    luaL_pushresultsize(&bytes, size);
    return 1;
}

static wb_open_options checkout_options(lua_State *L, int index, wblua_call *call) {
    wb_open_options options = wblua_open_options(L, index, call);
    if (lua_getfield(L, index, "encoding") != LUA_TNIL)
        options.encoding = wblua_check_encoding(L, lua_gettop(L));
    return options;
}

/* (path, ref, options) */
static int checkout(lua_State *L) {
    wb_ref ref = check_ref(L, 2);
    request r;
    start(L, 3, &r);
    wb_open_options options = checkout_options(L, 3, &r.call);
    wblua_handle *result = wblua_handle_new(L, WBLUA_MODEL);
    return wb_lineage_checkout(r.path, ref, &options, &result->model, NULL, &r.call.err)
               ? wblua_fail(&r.call)
               : 1;
}

static void read_metric(lua_State *L, int item, void *out) {
    wb_metric *metric = out;
    metric->name = wblua_field_str(L, item, "name");
    if (lua_getfield(L, item, "value") != LUA_TNUMBER)
        luaL_error(L, "the metric '%s' must be a number", metric->name.data);
    metric->value = lua_tonumber(L, -1);
}

static wb_append_options append_options(lua_State *L, const request *r) {
    wb_append_options options = {
        .kind = wblua_field_text(L, r->options, "kind"),
        .name = wblua_field_str(L, r->options, "name"),
        .target = wblua_field_str(L, r->options, "target"),
        .details = wblua_field_str(L, r->options, "details"),
        .uncompressed = wblua_field_flag(L, r->options, "uncompressed"),
        .partial = wblua_field_flag(L, r->options, "partial"),
        .tokenizer = wblua_field_text(L, r->options, "tokenizer"),
        .run_name = wblua_field_str(L, r->options, "run"),
        .run = r->call.run,
    };
    lua_getfield(L, r->options, "on");
    options.on = check_ref(L, -1);
    lua_getfield(L, r->options, "metrics");
    options.metrics =
        wblua_convert_each(L, -1, sizeof(wb_metric), read_metric, &options.metric_count);
    return options;
}

static wb_op_kind field_op_kind(lua_State *L, int item) {
    const char *name = wblua_field_text(L, item, "kind");
    wb_op_kind kind = WB_OP_LOW_RANK;
    while (name && wb_op_name(kind) && strcmp(wb_op_name(kind), name) != 0)
        kind++;
    if (!name || !wb_op_name(kind))
        luaL_error(L, "unknown kind of operation");
    return kind;
}

static const wb_tensor *field_operand(lua_State *L, int item, const char *key) {
    return lua_getfield(L, item, key) == LUA_TNIL ? NULL : wblua_tensor_check(L, -1);
}

/* The value's memory is kept in the operation's table, as its first item. */
static const wb_value *field_value(lua_State *L, int item) {
    if (lua_getfield(L, item, "value") == LUA_TNIL)
        return NULL;
    wb_value *value = lua_newuserdatauv(L, sizeof *value, 0);
    wblua_check_value(L, -2, value);
    lua_rawseti(L, item, 1);
    return value;
}

/* The fields of a wb_op. A low-rank one may have `alpha` in place of its scale. */
static void read_op(lua_State *L, int item, void *out) {
    wb_op *op = out;
    op->kind = field_op_kind(L, item);
    op->transposed = wblua_field_flag(L, item, "transposed");
    op->target = wblua_field_str(L, item, "target");
    op->source = wblua_field_str(L, item, "source");
    op->a = field_operand(L, item, "a");
    op->b = field_operand(L, item, "b");
    op->value = field_value(L, item);
    op->scale = lua_getfield(L, item, "scale") == LUA_TNIL ? 1 : lua_tonumber(L, -1);
    if (lua_getfield(L, item, "alpha") == LUA_TNIL)
        return;
    if (lua_type(L, -1) != LUA_TNUMBER)
        luaL_error(L, "alpha must be a number");
    double alpha = lua_tonumber(L, -1);
    *op = wb_op_lora(op->target, op->a, op->b, &alpha, op->transposed);
}

/* (model, a list of operations, options) gives the model and a report. */
static int apply(lua_State *L) {
    const wb_model *model = wblua_handle_check(L, 1, WBLUA_MODEL)->model;
    wblua_call call;
    size_t count;
    wblua_call_start(L, 3, &call);
    wb_open_options options = checkout_options(L, 3, &call);
    const char *tokenizer = wblua_field_text(L, 3, "tokenizer");
    const wb_op *ops = wblua_convert_each(L, 2, sizeof *ops, read_op, &count);
    wblua_handle *report = wblua_handle_new(L, WBLUA_REPORT);
    wblua_handle *result = wblua_handle_new(L, WBLUA_MODEL);
    if (wb_model_apply(model, ops, count, tokenizer, &options, &result->model, &report->report,
                       &call.err))
        return wblua_fail(&call);
    wblua_push_report(L, report->report);
    return 2;
}

static void set_operand(lua_State *L, const char *key, const wb_tensor *operand) {
    if (!operand)
        return;
    wblua_handle *handle = wblua_handle_new(L, WBLUA_TENSOR);
    handle->tensor = wb_tensor_retain(operand);
    lua_setfield(L, -2, key);
}

static void push_op(lua_State *L, const wb_op *op) {
    lua_createtable(L, 0, 8);
    wblua_set_str(L, "kind", wb_cstr(wb_op_name(op->kind)));
    wblua_set_flag(L, "transposed", op->transposed);
    wblua_set_str(L, "target", op->target);
    wblua_set_str(L, "source", op->source);
    wblua_set_number(L, "scale", op->scale);
    set_operand(L, "a", op->a);
    set_operand(L, "b", op->b);
    if (op->value) {
        wblua_push_fields(L, op->value);
        lua_setfield(L, -2, "value");
    }
}

/* (path, ref, options) */
static int operations(lua_State *L) {
    wb_ref ref = check_ref(L, 2);
    request r;
    start(L, 3, &r);
    if (wb_lineage_operations(r.path, ref, &r.call.run, &r.log->log, &r.call.err))
        return wblua_fail(&r.call);
    const wb_record *record = wb_log_record(r.log->log, 0);
    lua_newtable(L);
    for (size_t i = 0; record && i < record->op_count; i++) {
        push_op(L, &record->ops[i]);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    return 1;
}

static wb_status append_ops(lua_State *L, const wb_append_options *options, request *r) {
    size_t count;
    const wb_op *ops = wblua_convert_each(L, 2, sizeof *ops, read_op, &count);
    return wb_lineage_append(r->path, ops, count, options, &r->log->log, &r->report->report,
                             &r->call.err);
}

/* (path, a list of operations or a model or a payload's bytes, options) */
static int append(lua_State *L) {
    request r;
    start(L, 3, &r);
    wb_append_options options = append_options(L, &r);
    wb_status status;
    if (lua_istable(L, 2))
        status = append_ops(L, &options, &r);
    else if (lua_type(L, 2) == LUA_TSTRING)
        status = wb_lineage_append_bytes(r.path, wblua_check_str(L, 2), &options, &r.log->log,
                                         &r.report->report, &r.call.err);
    else
        status = wb_lineage_append_model(r.path, wblua_handle_check(L, 2, WBLUA_MODEL)->model,
                                         &options, &r.log->log, &r.report->report, &r.call.err);
    return return_log(L, status, &r);
}

/* (path, refs, options) */
static int combine(lua_State *L) {
    size_t count;
    const wb_ref *refs = wblua_convert_each(L, 2, sizeof *refs, read_ref, &count);
    request r;
    wblua_combining how;
    start(L, 3, &r);
    wblua_read_combining(L, 3, count, &r.call, &how);
    wb_append_options options = append_options(L, &r);
    return return_log(L,
                      wb_lineage_combine(r.path, refs, count, &how.options, &options, &r.log->log,
                                         &r.report->report, &r.call.err),
                      &r);
}

/* (path, ref, options) */
static int rollback(lua_State *L) {
    wb_ref ref = check_ref(L, 2);
    request r;
    start(L, 3, &r);
    bool discard = wblua_field_flag(L, 3, "discard");
    return wblua_return_report(
        &r.call,
        wb_lineage_rollback(r.path, ref, discard, &r.call.run, &r.report->report, &r.call.err),
        r.report);
}

/* (path, refs, options) */
static int drop(lua_State *L) {
    request r;
    start(L, 3, &r);
    size_t count;
    const wb_ref *refs = wblua_convert_each(L, 2, sizeof *refs, read_ref, &count);
    return wblua_return_report(
        &r.call, wb_lineage_drop(r.path, refs, count, &r.call.run, &r.report->report, &r.call.err),
        r.report);
}

static int repair(lua_State *L) {
    request r;
    start(L, 2, &r);
    return wblua_return_report(
        &r.call, wb_lineage_repair(r.path, &r.call.run, &r.report->report, &r.call.err), r.report);
}

const luaL_Reg wblua_lineage_functions[] = {
    {"lineage_log", read_log},
    {"lineage_best", best},
    {"lineage_payload", payload},
    {"lineage_checkout", checkout},
    {"model_apply", apply},
    {"lineage_append", append},
    {"lineage_combine", combine},
    {"lineage_rollback", rollback},
    {"lineage_drop", drop},
    {"lineage_repair", repair},
    {"lineage_operations", operations},
    {NULL, NULL},
};

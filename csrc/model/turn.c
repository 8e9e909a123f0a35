#include "model/turn.h"

#include "base/bytes.h"
#include "model/tensor.h"
#include "os/critical.h"

/* A source that a turn has met. The first two members are its key among those prepared. */
typedef struct wb_hold {
    wb_source *source;
    uintptr_t check;
    struct wb_hold *next;
} hold;

static wb_str key_of(const hold *held) {
    return (wb_str){(const char *)held, offsetof(hold, next)};
}

/* ---- What a source has loaded --------------------------------------------------------------- */

static void add_reader(wb_source *source) {
    wb_critical_enter();
    source->readers++;
    wb_critical_leave();
}

static void remove_reader(wb_source *source, bool keep) {
    wb_critical_enter();
    source->readers--;
    void *loaded = source->readers || keep ? NULL : atomic_exchange(&source->loaded, NULL);
    wb_critical_leave();
    if (loaded)
        source->ops->unload(loaded);
}

/* Two readers that come at once both load, since one that waited could not survive a fork. */
static wb_status load(wb_source *source, const wb_run *run, wb_error *err) {
    void *loaded = NULL, *none = NULL;
    if (atomic_load(&source->loaded))
        return WB_OK;
    wb_status status = source->ops->load(source, run, &loaded, err);
    if (loaded && (status || !atomic_compare_exchange_strong(&source->loaded, &none, loaded)))
        source->ops->unload(loaded);
    return status;
}

/* ---- Turns ---------------------------------------------------------------------------------- */

void wb_turn_end(wb_turn *turn) {
    for (const hold *held = turn->holds; held; held = held->next) {
        const wb_source_ops *ops = held->source->ops;
        if (ops->load)
            remove_reader(held->source, turn->unfinished && ops->keeps_between_parts);
        wb_source_release(held->source);
    }
    wb_index_free(&turn->prepared);
    wb_arena_free(&turn->arena);
    *turn = (wb_turn){0};
}

static wb_status prepare(wb_source *source, const wb_pass *pass, wb_error *err) {
    if (source->parent)
        WB_TRY(wb_source_prepare(source->parent, pass, err));
    for (size_t i = 0; i < source->input_count; i++)
        if (source->inputs[i])
            WB_TRY(wb_tensor_prepare_input(source->inputs[i], pass, err));
    if (source->ops->prepare)
        WB_TRY(source->ops->prepare(source, pass, err));
    return source->ops->load ? load(source, pass->run, err) : WB_OK;
}

static wb_status prepare_in_turn(wb_source *source, const wb_pass *pass, wb_error *err) {
    wb_turn *turn = pass->turn;
    hold wanted = {source, pass->check, turn->holds};
    size_t earlier;
    if (wb_index_find(&turn->prepared, key_of(&wanted)) != WB_ABSENT)
        return WB_OK;
    hold *held = wb_arena_alloc(&turn->arena, 1, sizeof *held);
    if (!held)
        return wb_fail_memory(err);
    *held = wanted;
    turn->holds = held;
    turn->loaded += wb_min(source->loaded_size, UINT64_MAX - turn->loaded);
    wb_source_retain(source);
    if (source->ops->load)
        add_reader(source);
    WB_TRY(prepare(source, pass, err));
    return wb_index_add(&turn->prepared, key_of(held), 0, &earlier, err);
}

wb_status wb_source_prepare(const wb_source *source, const wb_pass *pass, wb_error *err) {
    wb_source *shared = (wb_source *)source;
    /* Most tensors are slices of a file, which need no record of having been prepared. */
    bool is_lazy = source->inputs[0] || source->ops->load;
    return is_lazy ? prepare_in_turn(shared, pass, err) : prepare(shared, pass, err);
}

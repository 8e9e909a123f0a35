/* Converting a model's names, both ways, with allocations failing. It must give WB_ERR_MEMORY or
 * the same result, and leak nothing. An argument of 1 fails every allocation, not just a sample. */
#include "arch/naming.h"
#include "check.h"
#include "simulator.h"
#include "weightbox_private.h"

#define JSON(...) #__VA_ARGS__

/* clang-format off */
static const char family[] = JSON({
    "version": 1, "name": "x", "extends": ["decoder", "experts"], "rope_style": "norm",
    "model_types": {"x": "XForCausalLM"}, "rope": {"scalings": ["llama3", "longrope"]},
    "tensors": {"norm.*": {"gguf": "output_norm.*", "steps": [{"add": 1}]}},
    "config": {"num_experts": "expert_count"}});
static const char config[] = JSON({
    "model_type": "x", "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1,
    "num_attention_heads": 2, "max_position_embeddings": 8, "num_experts": 2,
    "num_experts_per_tok": 1,
    "rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
                     "high_freq_factor": 4, "original_max_position_embeddings": 4}});
static const char tokenizer[] = JSON({
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}});
/* clang-format on */

static void add_file(wb_model *model, const char *name, const char *text) {
    wb_value file = wb_value_from_text(WB_TYPE_BYTES, wb_cstr(text));
    wb_error err;
    CHECK(!wb_model_set(model, WB_FILES, wb_cstr(name), &file, &err));
}

static wb_model *make_model(void) {
    static const struct {
        const char *name;
        int ndim;
        uint64_t shape[3];
    } tensors[] = {
        {"model.embed_tokens.weight", 2, {4, 8}},
        {"model.norm.weight", 1, {8}},
        {"model.rotary_emb.inv_freq", 1, {2}},
        {"model.layers.0.self_attn.q_proj.weight", 2, {8, 8}},
        {"model.layers.0.mlp.experts.gate_up_proj", 3, {2, 4, 8}},
        {"model.layers.0.mlp.experts.down_proj", 3, {2, 8, 2}},
    };
    static uint16_t values[64];
    wb_model *model;
    wb_error err;
    CHECK(!wb_model_new(NULL, &model, &err));
    for (size_t i = 0; i < WB_COUNT(values); i++)
        values[i] = (uint16_t)(0x3F00 + i);
    for (size_t i = 0; i < WB_COUNT(tensors); i++) {
        wb_tensor *tensor;
        wb_memory memory = {.data = values, .size = sizeof *values};
        for (int axis = 0; axis < tensors[i].ndim; axis++)
            memory.size *= tensors[i].shape[axis];
        CHECK(!wb_tensor_wrap(memory, WB_ENCODING(WB_BF16), tensors[i].ndim, tensors[i].shape,
                              &tensor, &err));
        CHECK(!wb_model_add(model, wb_cstr(tensors[i].name), tensor, &err));
        wb_tensor_release(tensor);
    }
    add_file(model, "config.json", config);
    add_file(model, "tokenizer.json", tokenizer);
    CHECK(!wb_model_describe(model, wb_cstr(family), "x.json", &err));
    return model;
}

typedef wb_status call(const wb_model *hf, const wb_model *gguf, wb_model **out, wb_error *err);

static wb_status to_gguf(const wb_model *hf, const wb_model *gguf, wb_model **out, wb_error *err) {
    (void)gguf;
    return wb_model_give_names(hf, &(wb_naming){.to = WB_GGUF, .format = "gguf"}, out, err);
}

static wb_status to_hf(const wb_model *hf, const wb_model *gguf, wb_model **out, wb_error *err) {
    (void)hf;
    return wb_model_give_names(gguf, &(wb_naming){.to = WB_HF, .format = "folder"}, out, err);
}

static wb_status line_up(const wb_model *hf, const wb_model *gguf, wb_model **out, wb_error *err) {
    wb_model *first;
    WB_TRY(wb_model_line_up(hf, gguf, &first, out, err));
    wb_model_release(first);
    return WB_OK;
}

static wb_status locate(const wb_model *hf, const wb_model *gguf, wb_model **out, wb_error *err) {
    (void)hf;
    return wb_model_locate(gguf, "hf", out, err);
}

static wb_status combine(const wb_model *hf, const wb_model *gguf, wb_model **out, wb_error *err) {
    const wb_combine_options options = {.method = "task_arithmetic", .base = hf};
    return wb_combine((const wb_model *[]){hf, gguf}, 2, &options, out, err);
}

static bool are_alike(const wb_model *a, const wb_model *b) {
    char first[WB_DIGEST_HEX], second[WB_DIGEST_HEX];
    wb_error err;
    CHECK(!wb_model_fingerprint(a, NULL, first, &err) &&
          !wb_model_fingerprint(b, NULL, second, &err));
    return strcmp(first, second) == 0 &&
           wb_model_entry_count(a, WB_METADATA) == wb_model_entry_count(b, WB_METADATA) &&
           wb_model_entry_count(a, WB_FILES) == wb_model_entry_count(b, WB_FILES);
}

static void fail_allocations(const char *name, call *run, const wb_model *hf, const wb_model *gguf,
                             unsigned stride) {
    wb_model *expected;
    wb_error err;
    CHECK_THAT(!run(hf, gguf, &expected, &err), "%s: %s", name, err.message);
    bool failed = true;
    for (unsigned at = 0; failed; at += stride) {
        wb_model *found = NULL;
        simulator_start((simulation){.paths = {"", ""}, .fault = FAULT_MEMORY, .at = at});
        wb_status status = run(hf, gguf, &found, &err);
        failed = simulator_stop();
        CHECK_THAT(status ? failed && status == WB_ERR_MEMORY : are_alike(found, expected),
                   "%s, allocation %u: %s", name, at, status ? err.message : "another result");
        wb_model_release(found);
    }
    wb_model_release(expected);
}

int main(int count, char **arguments) {
    unsigned stride = count > 1 ? (unsigned)strtoul(arguments[1], NULL, 10) : 23;
    wb_model *hf = make_model(), *gguf, *back;
    wb_error err;
    CHECK_THAT(!to_gguf(hf, NULL, &gguf, &err) && !to_hf(NULL, gguf, &back, &err), "%s",
               err.message);
    CHECK(wb_model_find(gguf, wb_cstr("blk.0.ffn_up_exps.weight")) &&
          wb_model_count(back) == wb_model_count(hf));
    fail_allocations("to_gguf", to_gguf, hf, gguf, stride);
    fail_allocations("to_hf", to_hf, hf, gguf, stride);
    fail_allocations("line_up", line_up, hf, gguf, stride);
    fail_allocations("locate", locate, hf, gguf, stride);
    fail_allocations("combine", combine, hf, gguf, stride);
    wb_model_release(back);
    wb_model_release(gguf);
    wb_model_release(hf);
    return 0;
}

/* Upstream keeps only the hash of a GGUF name that has no role. Hashing the names that GGUF models
 * use finds nearly all of them again, in time linear in the layers and the tensors. */
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "formats/p64/names.h"

/* Each word ends in a space. */
static const char global_words[] =
    "a.conv_out a.embd_to_logits a.enc_ctc_out a.enc_ctc_out_mid a.input_projection "
    "a.position_embd a.position_embd_norm a.post_ln a.pre_encode.out a.pre_ln a.proj_linear "
    "a.proj_norm a.proj_query altup_proj altup_unembd_proj cls cls.norm cls.output conv1d "
    "dec.output_norm dense_2 dense_3 enc.output_norm mm.a.embedding mm.a.fc mm.a.hard_emb_norm "
    "mm.a.input_projection mm.a.norm_mid mm.a.norm_pre mm.a.soft_emb_norm mm.down mm.embedding "
    "mm.gate mm.hard_emb_norm mm.image_begin mm.image_end mm.input_norm mm.input_projection "
    "mm.model.fc mm.patch_merger mm.post_fc_norm mm.post_norm mm.pre_norm mm.soft_emb_norm mm.up "
    "output output_norm per_layer_model_proj per_layer_proj_norm per_layer_token_embd "
    "ple.ple_embedding.ngram_embedding position_embd resampler.attn.k resampler.attn.out "
    "resampler.attn.q resampler.attn.v resampler.kv resampler.ln_kv resampler.ln_post "
    "resampler.ln_q resampler.pos_embd_k resampler.proj resampler.query rope_factors_long "
    "rope_factors_short rope_freqs token_embd token_embd_norm token_types v.boi v.class_embd "
    "v.conv_stem.bn v.conv_stem.conv v.eoi v.image_newline v.msfa.ffn.pw_exp.bn "
    "v.msfa.ffn.pw_exp.conv v.msfa.ffn.pw_proj.bn v.msfa.ffn.pw_proj.conv v.msfa.norm v.norm_embd "
    "v.patch_embd v.position_embd v.post_ln v.pre_ln v.sam.net_2 v.sam.net_3 v.sam.patch_embd "
    "v.sam.pos_embd v.std_bias v.std_scale v.token_embd.img_break v.view_seperator ";

/* After "blk.N.". */
static const char block_words[] =
    "altup_correct_coef altup_correct_scale altup_predict_coef altup_router altup_router_norm "
    "attn_gate attn_k attn_k_b attn_k_norm attn_kv_a_mqa attn_kv_a_norm attn_kv_b attn_norm "
    "attn_norm_2 attn_output attn_output_norm attn_q attn_q_a attn_q_a_norm attn_q_b attn_q_norm "
    "attn_qkv attn_rot_embd attn_sinks attn_sub_norm attn_v attn_v_b channel_mix_key "
    "channel_mix_lerp_k channel_mix_lerp_r channel_mix_receptance channel_mix_value exp_probs_b "
    "ffn ffn_down ffn_down_chexps ffn_down_exps ffn_down_shexp ffn_gate ffn_gate_chexps "
    "ffn_gate_exps ffn_gate_inp ffn_gate_inp_shexp ffn_gate_shexp ffn_gate_up_exps "
    "ffn_latent_down ffn_latent_up ffn_norm ffn_norm_exps ffn_sub_norm ffn_up ffn_up_chexps "
    "ffn_up_exps ffn_up_shexp indexer.attn_k indexer.attn_q_b indexer.k_norm indexer.proj "
    "inp_gate laurel_l laurel_post_norm laurel_r layer_output_norm layer_output_scale "
    "nextn.eh_proj nextn.embed_tokens nextn.enorm nextn.hnorm nextn.shared_head_head "
    "nextn.shared_head_norm post_attention_norm post_ffw_norm post_ffw_norm_1 post_ffw_norm_2 "
    "post_norm pre_ffw_norm_2 proj shortconv.conv shortconv.in_proj shortconv.out_proj ssm_a "
    "ssm_alpha ssm_b_norm ssm_ba ssm_beta ssm_c_norm ssm_conv1d ssm_conv1d_k ssm_conv1d_q "
    "ssm_conv1d_v ssm_d ssm_dt ssm_dt_norm ssm_f_a ssm_f_b ssm_g_a ssm_g_b ssm_in ssm_norm "
    "ssm_out ssm_x time_mix_a0 time_mix_a1 time_mix_a2 time_mix_decay time_mix_decay_w1 "
    "time_mix_decay_w2 time_mix_first time_mix_g1 time_mix_g2 time_mix_gate time_mix_k_a "
    "time_mix_k_k time_mix_key time_mix_lerp_fused time_mix_lerp_g time_mix_lerp_k "
    "time_mix_lerp_r time_mix_lerp_v time_mix_lerp_w time_mix_lerp_x time_mix_ln time_mix_output "
    "time_mix_r_k time_mix_receptance time_mix_v0 time_mix_v1 time_mix_v2 time_mix_value "
    "time_mix_w0 time_mix_w1 time_mix_w2 vis_attn_output vis_attn_qkv vis_down vis_gate vis_up ";

/* After the number in the stacks of encoders, decoders and projectors. */
static const char stack_words[] =
    "attn.out attn.pos_h attn.pos_w attn.qkv attn_k attn_k_norm attn_k_rel attn_norm attn_o "
    "attn_out attn_out_norm attn_output attn_post_norm attn_pre_norm attn_q attn_q_norm attn_qkv "
    "attn_rel_b attn_rel_pos_emb attn_v conv1 conv2 conv_dw conv_norm conv_pw1 conv_pw2 "
    "cross_attn_k cross_attn_norm cross_attn_o cross_attn_out cross_attn_q cross_attn_rel_b "
    "cross_attn_v dw fc1 fc2 ffn_down ffn_down_1 ffn_gate ffn_gate_1 ffn_norm ffn_norm_1 "
    "ffn_post_norm ffn_post_norm_1 ffn_scale ffn_scale_1 ffn_up ffn_up_1 gamma layer_pre_norm "
    "linear_pos ln1 ln2 ls1 ls2 mlp.lin1 mlp.lin2 norm norm1 norm2 norm_conv out_scale "
    "per_dim_k_scale per_dim_scale pos_bias_u pos_bias_v post_ln pre_ln pw1 pw2 self_attn_k "
    "self_attn_norm self_attn_out self_attn_q self_attn_v ";

static const char *const stacks[] = {
    "dec.blk.",      "enc.blk.", "convnext.",    "posnet.",    "mm.",         "mm.model.mlp.",
    "mm.model.peg.", "v.blk.",   "v.deepstack.", "v.sam.blk.", "v.sam.neck.", "a.conv1d.",
    "a.conv2d.",     "a.blk.",   "mm.a.mlp.",    "a.proj_blk."};

/* A stack has no stated length, so it ends after this many layers without a match. */
enum { LONGEST_GAP = 4 };

typedef struct search {
    wb_p64_entry *entries;
    wb_index wanted; /* from the eight bytes of a hash to its entry */
    wb_index stored; /* every stored name */
    /* Nearly every candidate misses, so a bit for each hash spares most of the lookups. */
    uint64_t *sieve, sieve_words;
    size_t missing;
    wb_arena *arena;
    bool out_of_memory;
} search;

/* The start of a name, with the hash so far. */
typedef struct candidate {
    char text[96];
    size_t size;
    uint64_t hash;
} candidate;

static candidate extended(candidate name, wb_str more) {
    memcpy(name.text + name.size, more.data, more.size);
    name.size += more.size;
    name.hash = wb_p64_hash_more(name.hash, more);
    return name;
}

static candidate numbered(candidate name, const char *before, uint32_t number) {
    char text[32];
    snprintf(text, sizeof text, "%s%u", before, (unsigned)number);
    return extended(name, wb_cstr(text));
}

static uint64_t *sieve_word(const search *s, uint64_t hash) {
    return &s->sieve[(hash & UINT32_MAX) * s->sieve_words >> 32];
}

static uint64_t sieve_bit(uint64_t hash) {
    return UINT64_C(1) << (hash >> 32 & 63);
}

static bool try_ending(search *s, const candidate *stem, wb_str ending) {
    uint64_t hash = wb_p64_hash_more(stem->hash, ending);
    if (!(*sieve_word(s, hash) & sieve_bit(hash)))
        return false;
    size_t index = wb_index_find(&s->wanted, wb_p64_hash_key(&hash));
    if (index == WB_ABSENT)
        return false;
    wb_p64_entry *entry = &s->entries[index];
    candidate whole = extended(*stem, ending);
    wb_str name = {whole.text, whole.size};
    if (entry->name.data != entry->stored_name.data || wb_index_find(&s->stored, name) != WB_ABSENT)
        return true;
    name.data = wb_arena_copy(s->arena, name);
    if (name.data)
        entry->name = name;
    else
        s->out_of_memory = true;
    s->missing--;
    return true;
}

static bool try_stem(search *s, const candidate *stem) {
    static const wb_str endings[] = {{".weight", 7}, {".bias", 5}, {".scale", 6}, {"", 0}};
    bool found = false;
    for (size_t i = 0; i < WB_COUNT(endings); i++)
        found |= try_ending(s, stem, endings[i]);
    return found;
}

static bool try_words(search *s, const candidate *start, const char *words) {
    bool found = false;
    for (const char *end; s->missing && (end = strchr(words, ' ')); words = end + 1) {
        candidate stem = extended(*start, (wb_str){words, (size_t)(end - words)});
        found |= try_stem(s, &stem);
    }
    return found;
}

/* Older mixtures of experts have a tensor for each expert: "blk.0.ffn_up.7.weight". */
static void try_experts(search *s, const candidate *layer) {
    static const char *const projections[] = {"ffn_gate.", "ffn_up.", "ffn_down."};
    for (size_t i = 0; i < WB_COUNT(projections); i++) {
        for (uint32_t expert = 0; s->missing; expert++) {
            candidate stem = numbered(*layer, projections[i], expert);
            if (!try_stem(s, &stem))
                break;
        }
    }
}

/* Walks at least `layers` layers, and on from there for as long as they match. */
static void try_stack(search *s, const char *prefix, const char *words, uint32_t layers) {
    const candidate empty = {.hash = WB_P64_HASH_START};
    for (uint32_t layer = 0, gap = 0; s->missing && (layer < layers || gap < LONGEST_GAP);
         layer++) {
        candidate start = numbered(empty, prefix, layer);
        bool found = try_stem(s, &start);
        start = extended(start, wb_cstr("."));
        found |= try_words(s, &start, words);
        try_experts(s, &start);
        gap = found || layer < layers ? 0 : gap + 1;
    }
}

static wb_status run_search(search *s, size_t count, uint32_t layers, wb_error *err) {
    s->sieve_words = count;
    s->sieve = calloc(count, sizeof *s->sieve);
    if (!s->sieve)
        return wb_fail_memory(err);
    for (size_t i = 0, earlier; i < count; i++) {
        const wb_p64_entry *entry = &s->entries[i];
        *sieve_word(s, entry->hash) |= sieve_bit(entry->hash);
        WB_TRY(wb_index_add(&s->stored, entry->stored_name, i, &earlier, err));
    }
    const candidate empty = {.hash = WB_P64_HASH_START};
    try_words(s, &empty, global_words);
    try_stack(s, "blk.", block_words, layers);
    for (size_t i = 0; i < WB_COUNT(stacks); i++)
        try_stack(s, stacks[i], stack_words, 0);
    return s->out_of_memory ? wb_fail_memory(err) : WB_OK;
}

uint64_t wb_p64_source_hash(wb_str name) {
    static const char prefix[] = "tensor.", digits[] = "0123456789abcdef";
    uint64_t hash = 0;
    if (name.size != strlen(prefix) + 2 * sizeof hash || !wb_str_starts_with(name, prefix))
        return wb_p64_hash(name);
    for (size_t i = strlen(prefix); i < name.size; i++) {
        const char *digit = memchr(digits, name.data[i], sizeof digits - 1);
        if (!digit)
            return wb_p64_hash(name);
        hash = hash << 4 | (uint64_t)(digit - digits);
    }
    return hash;
}

wb_status wb_p64_recover_names(wb_p64_entry *entries, size_t count, uint32_t layers,
                               wb_arena *arena, wb_error *err) {
    search s = {.entries = entries, .arena = arena};
    wb_status status = WB_OK;
    for (size_t i = 0, earlier; i < count && status == WB_OK; i++) {
        entries[i].name = entries[i].stored_name;
        if (!wb_p64_is_hash_of(entries[i].hash, entries[i].name))
            status = wb_index_add(&s.wanted, wb_p64_hash_key(&entries[i].hash), i, &earlier, err);
    }
    s.missing = s.wanted.count;
    if (status == WB_OK && s.missing)
        status = run_search(&s, count, layers, err);
    wb_index_free(&s.wanted);
    wb_index_free(&s.stored);
    free(s.sieve);
    return status;
}

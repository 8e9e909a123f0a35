-- Models of a real family, between Hugging Face's names and llama.cpp's.
local wb = require "weightbox"
local support = require "support"
local equal, save_llama = support.equal, support.save_llama

local QUERY, GGUF_QUERY = "model.layers.0.self_attn.q_proj.weight", "blk.0.attn_q.weight"

local tests = {}

local function names_in(path)
  local m <close> = assert(wb.open(path))
  return m:names()
end

local function has_loss(report, pattern)
  return table.concat(report.losses, "\n"):find(pattern) ~= nil
end

function tests.without_names_they_stay_and_a_loss_gives_advice_that_works(folder)
  local source = save_llama(folder .. "/source")
  for _, options in ipairs { {}, { encoding = "q8_0" }, { encoding = function() end } } do
    local report = assert(wb.convert(source, folder .. "/kept.gguf", options))
    equal(names_in(folder .. "/kept.gguf"), names_in(source))
    assert(has_loss(report, 'llama.cpp will not run.*names = "gguf"'), tostring(report))
  end
  local report = assert(wb.convert(source, folder .. "/m.gguf", { names = "gguf" }))
  assert(not has_loss(report, "names") and wb.open(folder .. "/m.gguf")[GGUF_QUERY])

  report = assert(wb.convert(folder .. "/m.gguf", folder .. "/kept"))
  equal(names_in(folder .. "/kept"), names_in(folder .. "/m.gguf"))
  assert(has_loss(report, 'transformers will not load.*names = "hf"'), tostring(report))
  report = assert(wb.convert(folder .. "/m.gguf", folder .. "/back", { names = "hf" }))
  assert(not has_loss(report, "names"))
  equal(wb.open(folder .. "/back")[QUERY]:raw(), wb.open(source)[QUERY]:raw())
end

function tests.names_that_are_kept_on_purpose_or_for_no_runtime_are_no_loss(folder)
  local source = save_llama(folder .. "/source")
  assert(not has_loss(assert(wb.convert(source, folder .. "/m.gguf", { names = "keep" })), "will not run"))
  equal(assert(wb.convert(source, folder .. "/m.hk")).losses, {})
end

function tests.a_model_opens_under_other_names(folder)
  local m <close> = assert(wb.open(save_llama(folder .. "/source"), { names = "gguf" }))
  equal({ m[GGUF_QUERY].shape, m[QUERY], m.metadata["llama.block_count"] }, { { 32, 32 }, nil, 1 })
  equal(wb.ARCHITECTURES.llama.name, "llama")
end

function tests.a_function_sees_the_new_names(folder)
  local function choose(t)
    return t.name == GGUF_QUERY and "q8_0" or nil
  end
  assert(wb.convert(save_llama(folder .. "/source"), folder .. "/m.gguf", { names = "gguf", encoding = choose }))
  equal(wb.open(folder .. "/m.gguf")[GGUF_QUERY].encoding, "q8_0")
end

function tests.a_mix_applies_to_a_folder_and_to_a_generation(folder)
  local source = save_llama(folder .. "/source")
  assert(wb.convert(source, folder .. "/m.hk"))
  assert(wb.convert(source, folder .. "/a.gguf", { mix = "q4_k_m" }))
  assert(wb.lineage(folder .. "/m.hk"):merge(folder .. "/b.gguf", { encoding = "q4_k_m" }))
  equal(wb.open(folder .. "/a.gguf")[GGUF_QUERY].encoding, "q5_0") -- rows of 32 are too short for q4_k
  equal(wb.open(folder .. "/a.gguf").fingerprint, wb.open(folder .. "/b.gguf").fingerprint)
end

function tests.diff_and_verify_line_the_names_up(folder)
  local source, other = save_llama(folder .. "/source"), save_llama(folder .. "/other", 1)
  assert(wb.convert(source, folder .. "/m.gguf", { names = "gguf" }))
  assert(wb.verify(folder .. "/m.gguf", { source = source }))
  assert(wb.diff(source, folder .. "/m.gguf").equal and wb.diff(folder .. "/m.gguf", source).equal)
  support.fails("q_proj.weight' is changed", wb.verify(folder .. "/m.gguf", { source = other }))
  equal(wb.diff(other, folder .. "/m.gguf")[QUERY].status, "changed")
end

function tests.a_size_may_be_text(folder)
  local report = assert(wb.convert(save_llama(folder .. "/source"), folder .. "/m.hk", { max_shard_size = "16kB" }))
  assert(#report.paths > 2)
end

support.run(tests)

local wb = require "weightbox"
local support = require "support"
local equal, raises, fails, weights = support.equal, support.raises, support.fails, support.weights

local function fresh(folder)
  assert(wb.save(folder .. "/m.hk", { w = weights(3, 4), bias = wb.array { 1, 2, 3 } }))
  return assert(wb.lineage(folder .. "/m.hk"))
end

local function adapter(seed)
  return { w = { weights(2, 4, seed), weights(3, 2, seed + 1) } }
end

local function adapted(seed, scale)
  local w, a, b = weights(3, 4):totable(), table.unpack(adapter(seed).w)
  for row = 0, 2 do
    for column = 1, 4 do
      local product = b[2 * row + 1] * a[column] + b[2 * row + 2] * a[4 + column]
      w[4 * row + column] = w[4 * row + column] + scale * product
    end
  end
  return w
end

local function values(model, name)
  local m <close> = assert(model)
  return m:tensor(name or "w"):dequantize():totable()
end

local tests = {}

function tests.append_checkout_merge_and_roll_back(folder)
  local lin = fresh(folder)
  equal(lin.head, nil)
  local record = assert(lin:append_lora(adapter(1), { alpha = 8, name = "sft", metrics = { loss = 0.5 } }))
  equal({ record.generation, record.parent, record.kind, record.metrics }, { 1, 0, "lora_adapter", { loss = 0.5 } })
  assert(lin.head == record and lin:verify())
  equal(values(lin:checkout()), adapted(1, 4))
  assert(lin:merge(folder .. "/merged.gguf", { ref = "sft" }))
  equal(values(wb.open(folder .. "/merged.gguf")), adapted(1, 4))
  assert(lin:rollback "base")
  equal(values(lin:checkout()), weights(3, 4):totable())
  equal(values(wb.open(lin.path, { at = record })), adapted(1, 4))
  assert(lin:rollback(0, { discard = true }))
  equal(lin:log(), {})
  fails("", lin:checkout(record))
end

function tests.a_generation_takes_its_template(folder)
  local files = { ["tokenizer_config.json"] = '{"chat_template": "old"}' }
  assert(wb.save(folder .. "/m.hk", { w = weights(3, 4) }, nil, { files = files }))
  local lin = assert(wb.lineage(folder .. "/m.hk"))
  support.write(folder .. "/chat_template.jinja", "new")
  assert(lin:append_lora(adapter(1), { tokenizer = folder }))
  equal(lin:checkout().files["chat_template.jinja"], "new")
  files = { ["tokenizer_config.json"] = '{"chat_template": "newest"}' }
  assert(wb.save(folder .. "/tuned", { w = weights(3, 4, 5) }, nil, { files = files }))
  assert(lin:append_delta(folder .. "/tuned"))
  files = lin:checkout().files
  assert((files["chat_template.jinja"] or files["tokenizer_config.json"]):find "newest")
end

function tests.what_an_append_loses_is_warned_of(folder)
  assert(wb.convert(support.save_llama(folder .. "/llama"), folder .. "/m.hk", { names = "gguf" }))
  local lin, warnings, real_warn = assert(wb.lineage(folder .. "/m.hk")), {}, warn
  rawset(_G, "warn", function(_, text)
    warnings[#warnings + 1] = text
  end)
  local record, message = lin:append_delta { ["token_embd.weight"] = wb.array(1, { 6, 32 }) }
  rawset(_G, "warn", real_warn)
  assert(record, message)
  assert(table.concat(warnings):find "no tokenizer names the new tokens")
end

function tests.a_checkout_takes_the_options_of_open(folder)
  assert(wb.convert(support.save_llama(folder .. "/llama"), folder .. "/m.hk"))
  local lin = assert(wb.lineage(folder .. "/m.hk"))
  assert(lin:checkout("base", { names = "gguf" })["token_embd.weight"])
  raises("unknown option 'encodng'", lin.checkout, lin, "base", { encodng = "f32" })
end

function tests.advice_on_orientation_is_in_lua(folder)
  local lin = fresh(folder)
  raises("pass transpose = true$", lin.append_lora, lin, { w = { weights(2, 3), weights(4, 2) } })
end

function tests.a_part_goes_onto_the_names_of_its_parent(folder)
  assert(wb.save(folder .. "/m.hk", { ["wte.weight"] = weights(3, 4), ["ln_f.bias"] = weights(1, 4) }))
  local lin, rows = assert(wb.lineage(folder .. "/m.hk")), weights(3, 4, 7)
  assert(lin:append_delta { ["transformer.wte.weight"] = rows, ["lm_head.weight"] = rows, ["ema.ln_f.bias"] = rows })
  equal(values(lin:checkout(), "wte.weight"), rows:totable())
  equal(values(lin:checkout(), "ln_f.bias"), weights(1, 4):totable())
  equal(#lin:checkout(), 3)

  local metadata = { ["general.architecture"] = "llama", ["llama.attention.head_count"] = 1 }
  assert(wb.save(folder .. "/g.hk", { ["blk.0.attn_q.weight"] = weights(4, 1) }, metadata))
  lin = assert(wb.lineage(folder .. "/g.hk"))
  assert(lin:append_delta { ["model.layers.0.self_attn.q_proj.weight"] = weights(4, 1, 3) })
  local q = weights(4, 1, 3):totable()
  equal(values(lin:checkout(), "blk.0.attn_q.weight"), { q[1], q[3], q[2], q[4] })
end

function tests.deltas_of_part_and_of_the_whole(folder)
  local lin = fresh(folder)
  assert(lin:append_delta({ bias = wb.array { 1, 2, 4 } }, { compress = false }))
  equal({ values(lin:checkout(), "bias"), #lin:checkout() }, { { 1.0, 2.0, 4.0 }, 2 })
  assert(wb.save(folder .. "/tuned.safetensors", { w = weights(3, 4, 9) }))
  equal(assert(lin:append_delta(folder .. "/tuned.safetensors")).parent, 1)
  assert(wb.diff(lin:checkout(), folder .. "/tuned.safetensors").equal)
end

function tests.records_best_drop_and_repair(folder)
  local lin = fresh(folder)
  for seed, loss in ipairs { 0.5, 0.25, 0.75 } do
    assert(lin:append_lora(adapter(seed), { metrics = { loss = loss } }))
  end
  local note = assert(lin:append_record("code_eval", "\0{}", { name = "eval" }))
  equal({ note:data(), lin:best("loss").generation, lin:best("loss", "max").generation }, { "\0{}", 2, 3 })
  fails("head", lin:drop(3))
  assert(lin:drop(1))
  equal(values(lin:checkout(2)), adapted(2, 1))
  support.write(lin.path, support.read(lin.path) .. ("\7"):rep(200))
  fails("", lin:verify())
  equal(#assert(lin:repair()).paths, 1)
  assert(lin:verify() and #lin:log() == 3)
end

function tests.a_refused_adapter_changes_nothing(folder)
  local lin = fresh(folder)
  local before = support.read(lin.path)
  local ran, record = pcall(lin.append_lora, lin, { absent = adapter(1).w })
  assert(not (ran and record))
  raises("append_peft.lua", lin.append_lora, lin, folder)
  raises("B for", lin.append_lora, lin, { w = { weights(2, 4) } })
  raises("must be a number", lin.append_lora, lin, adapter(1), { metrics = { loss = "low" } })
  assert(wb.save(folder .. "/peft", { a = weights(2, 4) }, nil, { files = { ["adapter_config.json"] = "{}" } }))
  raises("is an adapter", lin.append_delta, lin, folder .. "/peft")
  assert(support.read(lin.path) == before)
  assert(wb.convert(lin.path, folder .. "/m.gguf"))
  fails("HK", wb.lineage(folder .. "/m.gguf"))
end

function tests.loras_on_one_parent_combine_into_one(folder)
  local lin = fresh(folder)
  local first = assert(lin:append_lora(adapter(1)))
  assert(lin:append_lora(adapter(1), { alpha = 6, name = "second" }))
  local record = assert(lin:combine({ first, "second" }, { weights = { 3, 1 }, name = "mean" }))
  equal({ record.kind, record.parent, record.name }, { "lora_adapter", 0, "mean" })
  equal(record.details.combination.sources[2].name, "second")
  equal(values(lin:checkout()), adapted(1, 1.5))
  assert(lin:combine({ 1, 2 }, { method = "ties", base = "base" }))
  equal(values(lin:checkout()), adapted(1, 2))
  assert(lin:append_lora(adapter(2), { on = 1 }))
  local before = support.read(lin.path)
  fails("only those on one parent", lin:combine { 1, "head" })
  assert(support.read(lin.path) == before)
end

support.run(tests)

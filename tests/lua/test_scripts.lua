-- The scripts in lua/scripts, run as their users would.
local wb = require "weightbox"
local support = require "support"
local equal, weights = support.equal, support.weights

local SCRIPTS = arg[0]:gsub("[^/]*$", "../../lua/scripts/")

local function run(script, ...)
  local preload = "LD_PRELOAD=" .. (os.getenv "LD_PRELOAD" or "")
  return support.shell(table.concat({ preload, arg[-1], SCRIPTS .. script, ... }, " "))
end

local tests = {}

function tests.mixed_precision(folder)
  assert(wb.save(folder .. "/in.hk", { wide = weights(8, 256), narrow = weights(8, 32), odd = weights(2, 7) }))
  local chosen = {}
  for i, limit in ipairs { 0.01, 0.5 } do
    assert(select(2, run("mixed_precision.lua", folder .. "/in.hk", folder .. "/out.hk", limit)))
    local m <close> = assert(wb.open(folder .. "/out.hk"))
    for _, row in ipairs(wb.diff(folder .. "/in.hk", m)) do
      assert(row.rmse <= limit * m:tensor(row.name):stats().std, row.name)
    end
    chosen[i] = { m:tensor("wide").encoding, m:tensor("narrow").encoding, m:tensor("odd").encoding }
  end
  equal({ chosen[1][2], chosen[2] }, { "q8_0", { "q3_k", "q4_0", "f32" } })
end

function tests.convert_folder(folder)
  local tensors = { a = weights(2, 32), b = weights(2, 32, 1) }
  assert(wb.save(folder .. "/it's one.gguf", tensors))
  assert(wb.save(folder .. "/set.safetensors", tensors, nil, { max_shard_size = 256 }))
  support.write(folder .. "/bad.gguf", "<html>")
  local output, succeeded = run("convert_folder.lua", folder, folder .. "/out", "hk")
  assert(not succeeded and output:find "FAILED.*bad.gguf.*HTML", output)
  equal(support.files(folder .. "/out"), "it's one.hk set.hk")
end

function tests.convert_folder_takes_model_folders_there_and_back(folder)
  support.save_llama(folder .. "/first")
  support.save_llama(folder .. "/second-0.5B", 1)
  assert(select(2, run("convert_folder.lua", folder, folder .. "/out", "gguf", "2>&1")))
  equal(support.files(folder .. "/out"), "first.gguf second-0.5B.gguf")
  assert(wb.open(folder .. "/out/first.gguf")["token_embd.weight"])
  assert(select(2, run("convert_folder.lua", folder .. "/out", folder .. "/back", "folder", "2>&1")))
  equal(wb.open(folder .. "/back/second-0.5B").fingerprint, wb.open(folder .. "/second-0.5B").fingerprint)
end

function tests.keep_best(folder)
  assert(wb.save(folder .. "/m.hk", { w = weights(3, 4) }))
  local lin = assert(wb.lineage(folder .. "/m.hk"))
  for seed, loss in ipairs { 0.9, 0.8, 0.3, 0.1, 0.7, 0.2 } do
    local pair = { weights(2, 4, seed), weights(3, 2, seed) }
    assert(lin:append_lora({ w = pair }, { on = seed == 6 and 1 or 0, metrics = { loss = loss } }))
  end
  assert(select(2, run("keep_best.lua", lin.path)))
  local kept = {}
  for i, record in ipairs(lin:log()) do
    kept[i] = record.generation
  end
  equal({ kept, lin.head.generation }, { { 1, 3, 4, 6 }, 4 })
end

function tests.keep_best_of_each_run(folder)
  assert(wb.save(folder .. "/m.hk", { w = weights(3, 4) }))
  local lin = assert(wb.lineage(folder .. "/m.hk"))
  for seed, loss in ipairs { 0.2, 0.9, 0.1, 0.8 } do
    local options = { run = seed % 2 == 1 and "warm" or "cold", name = "step", metrics = { loss = loss } }
    assert(lin:append_lora({ w = { weights(2, 4, seed), weights(3, 2, seed) } }, options))
  end
  assert(select(2, run("keep_best.lua", lin.path, "loss", "min", "1")))
  equal({ #lin:log(), lin.head.run, lin.head.generation }, { 2, "warm", 3 })
  equal({ lin:best("loss", nil, "cold").generation, lin:find("warm/step").generation }, { 4, 3 })
end

local LAYER, LORA = "model.layers.0.mlp.up_proj", "base_model.model.model.layers.0.mlp.up_proj.lora_"

local function save_base(path, model_type)
  local files = { ["config.json"] = wb.json.encode { model_type = model_type } }
  assert(wb.save(path, { [LAYER .. ".weight"] = wb.array(1, { 3, 3 }) }, nil, { files = files }))
end

local function save_adapter(path, changes)
  local config = { peft_type = "LORA", r = 4, lora_alpha = 8, bias = "none", use_dora = false, revision = wb.null }
  local tensors = { [LORA .. "A.weight"] = wb.array(0.5, { 4, 3 }), [LORA .. "B.weight"] = wb.array(1, { 3, 4 }) }
  for key, value in pairs(changes.config or {}) do
    config[key] = value
  end
  for name, tensor in pairs(changes.tensors or {}) do
    tensors[name] = tensor or nil
  end
  local files = { ["adapter_config.json"] = wb.json.encode(config), ["chat_template.jinja"] = changes.template }
  assert(wb.save(path, tensors, nil, { files = files }))
end

function tests.append_peft(folder)
  save_base(folder .. "/m.hk", "llama")
  for name, expected in pairs { plain = 5.0, rslora = 9.0 } do
    save_adapter(folder .. "/" .. name, { config = { use_rslora = name == "rslora" } })
    assert(select(2, run("append_peft.lua", folder .. "/m.hk", folder .. "/" .. name, name)))
    equal(wb.open(folder .. "/m.hk", { at = name })[LAYER .. ".weight"]:dequantize()[9], expected)
  end
end

function tests.append_peft_carries_a_template(folder)
  save_base(folder .. "/m.hk", "llama")
  save_adapter(folder .. "/adapter", { template = "{{ new }}" })
  assert(select(2, run("append_peft.lua", folder .. "/m.hk", folder .. "/adapter")))
  equal(wb.open(folder .. "/m.hk", { at = 1 }).files["chat_template.jinja"], "{{ new }}")
end

function tests.append_peft_refuses_any_other(folder)
  local head = "base_model.model.lm_head.lora_"
  local elsewhere = LORA:gsub("up_proj", "down_proj")
  local a, b = wb.array(1, { 4, 3 }), wb.array(1, { 3, 4 })
  for i, case in ipairs {
    { "peft_type is .IA3", config = { peft_type = "IA3" } },
    { "sets .use_dora", config = { use_dora = true } },
    { "sets .rank_pattern", config = { rank_pattern = { up_proj = 2 } } },
    { "sets .next_years_variant", config = { next_years_variant = 1 } },
    { "pissa", config = { init_lora_weights = "pissa" } },
    { "trains biases", config = { bias = "all" } },
    { "of rank 2", config = { r = 2 } },
    { "not half of a pair", tensors = { [LORA .. "B.weight"] = false } },
    { "lm_head", tensors = { [head .. "A.weight"] = a, [head .. "B.weight"] = b } },
    { "no tensor is named", tensors = { [elsewhere .. "A.weight"] = a, [elsewhere .. "B.weight"] = b } },
    { "up_proj", tensors = { [LORA .. "B.weight"] = wb.array(1, { 5, 4 }) } },
    { "transposed", model_type = "gpt2" },
  } do
    local base, adapter = ("%s/%d.hk"):format(folder, i), ("%s/%d"):format(folder, i)
    save_base(base, case.model_type or "llama")
    save_adapter(adapter, case)
    local before = support.read(base)
    local output, _, _, status = run("append_peft.lua", base, adapter, "2>&1")
    assert(status == 1 and output:find(case[1]) and not output:find "traceback", output)
    assert(support.read(base) == before)
  end
end

support.run(tests)

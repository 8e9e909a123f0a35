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

support.run(tests)

local wb = require "weightbox"
local support = require "support"
local equal, raises, fails, weights = support.equal, support.raises, support.fails, support.weights

local function of(...)
  return { w = wb.array { ... } }
end

local function values(model)
  local m <close> = assert(model)
  return m.w:dequantize():totable()
end

local tests = {}

function tests.paths_models_and_tables_combine(folder)
  assert(wb.save(folder .. "/a.hk", of(1, 2)))
  assert(wb.save(folder .. "/b.gguf", of(3, 6)))
  local b <close> = assert(wb.open(folder .. "/b.gguf"))
  local mean <close> = assert(wb.combine({ folder .. "/a.hk", b, of(5, 2) }, { weights = { 2, 1, 1 } }))
  assert(wb.convert(mean, folder .. "/mean.safetensors"))
  equal(values(wb.open(folder .. "/mean.safetensors")), { 2.5, 3.0 })
  equal(values(wb.combine({ b, b }, { normalize = false })), { 6.0, 12.0 })
end

function tests.a_record_stands_for_its_model(folder)
  assert(wb.save(folder .. "/m.hk", of(1, 2)))
  local record = assert(wb.lineage(folder .. "/m.hk"):append_delta(of(3, 6)))
  equal(values(wb.combine { record, folder .. "/m.hk" }), { 2.0, 4.0 })
  assert(wb.convert(record, folder .. "/tuned.gguf"))
  equal(values(wb.open(folder .. "/tuned.gguf")), { 3.0, 6.0 })
end

function tests.the_methods_take_their_options()
  local how = { method = "ties", base = of(1, 1, 1, 1), density = 0.5 }
  equal(values(wb.combine({ of(5, 2, -2, 1), of(3, 1, 2, 1) }, how)), { 4.0, 1.0, -2.0, 1.0 })
  equal(values(wb.combine({ of(2, 0), of(6, 0) }, { method = "slerp", t = 0.25 })), { 3.0, 0.0 })
  local function drawn(seed)
    local options = { method = "dare_linear", base = { w = weights(8, 8, 5) }, density = 0.5, seed = seed }
    return table.concat(values(wb.combine({ { w = weights(8, 8) } }, options)), " ")
  end
  assert(drawn(1) == drawn(1) and drawn(1) ~= drawn(2))
end

function tests.misfits_fail_and_misuse_raises(folder)
  fails("'w' is %[2%] in the first and %[1%]", wb.combine { of(1, 2), of(1) })
  fails("missing.hk", wb.combine { of(1), folder .. "/missing.hk" })
  raises("a weight for each of the 2", wb.combine, { of(1), of(1) }, { weights = { 1 } })
  raises("must be a number", wb.combine, { of(1) }, { weights = { "1" } })
  raises("normalize = false", wb.combine, { of(1), of(1) }, { weights = { 1, -1 } })
  raises("takes a list", wb.combine, "my-model")
end

support.run(tests)

-- Generations made of lists of operations, and reading them back.
local wb = require "weightbox"
local support = require "support"
local equal, raises, weights = support.equal, support.raises, support.weights
local op = wb.operations

local tests = {}

local function start(path)
  local ones = wb.array(1, { 2, 2 })
  local tensors = { low = ones, norm = ones, sum = ones, rows = ones, delta = ones, gone = ones }
  assert(wb.save(path, tensors, { old = 1 }))
  return assert(wb.lineage(path))
end

local function one_of_each()
  return {
    op.LowRank("low", wb.array({ 1, 2 }, { 1, 2 }), wb.array({ 1, 0 }, { 2, 1 }), 0.5, true),
    op.Rescale("norm", wb.array { 0, 0 }),
    op.Add("sum", wb.array(2, { 2, 2 }), -3),
    op.ReplaceRows("rows", wb.array({ 7, 8 }, { 1, 2 }), { 2 }),
    op.Replace("new", wb.array { 5 }),
    op.Delta("delta", wb.array(4, { 2, 2 })),
    op.Copy("twin", "new"),
    op.Remove "gone",
    op.SetMetadata("ids", wb.typed("u8", { 1, 2 })),
    op.SetMetadata("flag", false),
    op.SetMetadata "old",
    op.SetFile("config.json", "{}"),
  }
end

local function check_model(m)
  local values = {}
  for t in m:tensors() do
    values[t.name] = t:dequantize():totable()
  end
  equal(values, {
    low = { 1.5, 1.0, 2.0, 1.0 },
    norm = { 0.0, 0.0, 0.0, 0.0 },
    sum = { -5.0, -5.0, -5.0, -5.0 },
    rows = { 1.0, 1.0, 7.0, 8.0 },
    new = { 5.0 },
    delta = { 4.0, 4.0, 4.0, 4.0 },
    twin = { 5.0 },
  })
  equal({ m.metadata.ids, m:metadata_type "ids", m.metadata.flag, m.metadata.old }, { { 1, 2 }, "array[u8]", false })
  equal(m.files["config.json"], "{}")
end

local function check_result(lin)
  local m <close> = assert(lin:checkout())
  check_model(m)
end

function tests.operations_apply_to_a_model_without_a_history(folder)
  local base <close> = assert(wb.open(start(folder .. "/m.hk").path))
  local applied <close> = assert(base:apply(one_of_each()))
  equal(base.gone.shape, { 2, 2 })
  local missing, message = base:apply { op.Remove "absent" }
  assert(not missing and message:find "absent")
  local halves <close> = assert(base:apply(one_of_each(), { encoding = "f16" }))
  equal({ halves.low.encoding, halves.new.encoding }, { "f16", "f32" })
  base:close()
  collectgarbage()
  check_model(applied)
end

function tests.every_kind_applies_and_reads_back(folder)
  local lin = start(folder .. "/m.hk")
  local record = assert(lin:append(one_of_each(), { kind = "delta_patch", name = "all", details = { seed = 3 } }))
  check_result(lin)
  equal({ record.kind, record.details, lin:find("all").details }, { "delta_patch", { seed = 3 }, { seed = 3 } })

  local read = assert(record:operations())
  for i, given in ipairs(one_of_each()) do
    equal(tostring(read[i]), tostring(given))
  end
  equal({ read[1].scale, read[1].transposed, read[1].a:dequantize():totable() }, { 0.5, true, { 1.0, 2.0 } })
  equal({ read[4].rows, read[7].source, read[9].value, read[10].value, read[11].value },
    { { 2 }, "new", { 1, 2 }, false })

  local other = start(folder .. "/other.hk")
  assert(other:append(read))
  check_result(other)
  read[9].value[2] = 1000
  assert(other:append({ read[9] }, { on = "base" }))
  equal(other:checkout().metadata.ids, { 1, 1000 })
end

function tests.a_wrong_operation_changes_nothing(folder)
  local lin = start(folder .. "/m.hk")
  local function refused(pattern, operation)
    raises(pattern, lin.append, lin, { operation })
  end
  refused("kinds are Add, Copy", { kind = "Multiply", target = "sum" })
  refused("Add has no field 'scael'", { kind = "Add", target = "sum", values = weights(2, 2), scael = 2 })
  refused("needs a target", op.Remove())
  refused("b for 'low' must be a weightbox tensor", op.LowRank("low", weights(1, 2)))
  refused("scale for 'sum' must be a number", op.Add("sum", weights(2, 2), "2"))
  refused("counted from 1", op.ReplaceRows("rows", weights(1, 2), { 0 }))
  refused("must be a string", op.SetFile("config.json", {}))
  refused("sum", op.Add("sum", weights(3, 2)))
  raises("a list of operations", lin.append, lin, op.Remove "gone")
  support.fails("did you mean 'sum'", lin:append { op.Remove "sun" })
  equal(lin:log(), {})
end

function tests.find_takes_any_ref(folder)
  local lin = start(folder .. "/m.hk")
  local record = assert(lin:append({ op.Remove "gone" }, { name = "first" }))
  for _, ref in ipairs { 1, "first", "head", record.id:sub(1, 8), record } do
    assert(lin:find(ref) == record)
  end
  local base, message = lin:find "base"
  assert(base == nil and message == nil)
  support.fails("no record has the name", lin:find "second")
end

support.run(tests)

local wb = require "weightbox"
local support = require "support"
local equal, raises, fails, weights = support.equal, support.raises, support.fails, support.weights

local function values(tensor)
  local integers = {}
  for i, value in ipairs(tensor:dequantize():totable()) do
    integers[i] = math.tointeger(value)
  end
  return integers
end

local tests = {}

function tests.views_count_from_one()
  local matrix = wb.array({ 1, 2, 3, 4, 5, 6 }, { 2, 3 })
  equal(values(matrix:take { 2, 2, 1 }), { 4, 5, 6, 4, 5, 6, 1, 2, 3 })
  equal(values(matrix:transpose()), { 1, 4, 2, 5, 3, 6 })
  equal(matrix:reshape({ 3, 2 }).shape, { 3, 2 })
  equal(values(wb.concat { matrix, matrix:take { 1 } }), { 1, 2, 3, 4, 5, 6, 1, 2, 3 })
  equal(values(wb.concat({ matrix, wb.array({ 7, 8 }, { 2, 1 }) }, 2)), { 1, 2, 3, 7, 4, 5, 6, 8 })
  equal(wb.concat({ matrix, matrix }, -1).shape, { 2, 6 })
end

function tests.blocks_move_undecoded_and_outlive_their_inputs()
  local blocks = wb.quantize(weights(2, 32), "q8_0")
  local bytes, joined = blocks:raw(), wb.concat({ blocks:take { 2 }, blocks:take { 1 } }, 2)
  blocks:close()
  equal(joined.encoding, "q8_0")
  equal(joined:raw(), bytes:sub(35) .. bytes:sub(1, 34))
end

function tests.misuse_raises()
  local matrix = weights(2, 3)
  raises("rows 3 to 3 are out of range", matrix.take, matrix, { 3 })
  raises("cannot reshape", matrix.reshape, matrix, { 4 })
  raises("axis 0 is out of range", wb.concat, { matrix }, 0)
  raises("other axes must agree", wb.concat, { matrix, weights(3, 2) })
  raises("no tensors", wb.concat, {})
  raises("item 2", wb.concat, { matrix, 1 })
end

function tests.rename_takes_a_table_or_a_function(folder)
  assert(wb.save(folder .. "/m.hk", { a = weights(2, 3), b = weights(1, 3) }, { steps = 3 }))
  local m <close> = assert(wb.open(folder .. "/m.hk"))
  local swapped = assert(m:rename { a = "b", b = "a" })
  equal({ swapped:names(), swapped:tensor("a").shape, swapped.metadata.steps }, { { "b", "a" }, { 1, 3 }, 3 })
  equal(m:rename(string.upper):names(), { "A", "B" })
  equal(m:rename(function() end):names(), { "a", "b" })
  fails("'c'", m:rename { c = "d" })
  raises("would both be named", m.rename, m, { a = "b" })
end

function tests.a_light_update_survives_stochastic_rounding(folder)
  local path, out = folder .. "/m.hk", folder .. "/out.hk"
  assert(wb.save(path, { w = wb.array(1, { 256, 256 }) }, nil, { encoding = "bf16" }))
  local lin = assert(wb.lineage(path))
  assert(lin:append_lora { w = { wb.array(1, { 1, 256 }), wb.array(2 ^ -10, { 256, 1 }) } })
  equal(lin:checkout(nil, { encoding = "f32" }):tensor("w"):dequantize()[1], 1 + 2 ^ -10)
  local report = assert(lin:merge(out))
  equal(report.tensors[1].survived, 0.0)
  assert(report.losses[1]:find 'rounding = "stochastic"$', report.losses[1])
  report = assert(lin:merge(out, { rounding = "stochastic" }))
  assert(#report.losses == 0 and math.abs(report.tensors[1].survived - 1) < 0.05)
end

support.run(tests)

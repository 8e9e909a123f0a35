-- Profiles, outliers, and what a diff has besides statuses.
local wb = require "weightbox"
local support = require "support"
local equal, raises = support.equal, support.raises

local tests = {}

function tests.a_profile()
  local matrix = wb.array({ 1, -7, 3, 3, 0, 0 }, { 3, 2 })
  local rows = { name = "", axis = 1, rms = { 5.0, 3.0, 0.0 }, peak = { 7.0, 3.0, 0.0 }, mean = { -3.0, 3.0, 0.0 } }
  equal(matrix:profile(1), rows)
  equal(matrix:profile(-1).peak, { 3.0, 7.0 })
  raises("no axis 0", matrix.profile, matrix, 0)
  raises("no axis 3", matrix.profile, matrix, 3)
end

function tests.outliers_count_from_one(folder)
  local spike = wb.array({ 0, 0, 0, 0, 0, 0, 0, -10, 0, 0 }, { 2, 5 })
  equal(spike:outliers(1)[1], { name = "", index = { 2, 3 }, value = -10.0, sigmas = 3.0 })
  assert(#spike:outliers() == 10 and math.abs(spike:stats().kurtosis - 46 / 9) < 1e-12)
  assert(wb.save(folder .. "/m.hk", { a = wb.array { 100, -100 }, b = spike, c = wb.array { 1, math.huge } }))
  local model <close> = assert(wb.open(folder .. "/m.hk"))
  equal(tostring(model:outliers(3)), table.concat({
    "Outliers: 3 values",
    "  'c'[2] is inf, inf sigmas",
    "  'b'[2, 3] is -10, 3.0 sigmas",
    "  'a'[1] is 100, 1.0 sigmas",
  }, "\n"))
end

function tests.two_tensors()
  local diff = assert(wb.diff(wb.array { 3, 4 }, wb.array { 3, 3 }))
  equal({ diff[1].relative_error, diff.sides }, { 0.2, { "a", "b" } })
  equal(diff:delta():dequantize():totable(), { 0.0, -1.0 })
  raises("one of each", wb.diff, wb.array { 1 }, {})
end

function tests.two_records(folder)
  local path = folder .. "/m.hk"
  assert(wb.save(path, { large = wb.array { 100 }, small = wb.array { 1 } }))
  local lineage = assert(wb.lineage(path))
  local one = assert(lineage:append_delta({ small = wb.array { 2 } }, { name = "one" }))
  local two = assert(lineage:append_delta { large = wb.array { 110 }, small = wb.array { 5 } })
  local diff = assert(wb.diff(one, two))
  equal(diff.sides, { lineage.path .. " at generation 1 (one)", lineage.path .. " at generation 2" })
  equal({ diff:worst_first()[1].name, diff:delta("small"):dequantize()[1] }, { "small", 3.0 })
  support.fails("smal", diff:delta "smal")
  local lopsided = assert(wb.diff(path, {}))
  raises("only one side", lopsided.delta, lopsided, "small")
end

support.run(tests)

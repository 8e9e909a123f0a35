-- Results print as text.
local wb = require "weightbox"
local support = require "support"
local equal, weights = support.equal, support.weights

local tests = {}

function tests.a_write(folder)
  local tensors = { a = weights(32, 32), b = weights(32, 32), odd = weights(2, 7) }
  local text = tostring(assert(wb.save(folder .. "/m.hk", tensors, nil, { encoding = "q8_0" })))
  assert(text:find "^Report: 3 tensors, [%d.]+ kB\n  f32 %-> q8_0 +2 tensors, 2.18 kB\n  f32 +1 tensor, 56 B\n", text)
  assert(text:find("\nfile: " .. folder .. "/m.hk\n", 1, true) and text:find "\nfallback: [^\n]*'odd'", text)
  text = tostring(assert(wb.convert(folder .. "/m.hk", folder .. "/m.gguf", { dry_run = true })))
  assert(text:find "^Report of a dry run: 3 tensors", text)
  assert(tostring(wb.verify(folder .. "/m.hk")):find "^Verification: ok")
  assert(tostring(wb.lineage(folder .. "/m.hk"):repair()):find "^Report")
end

function tests.a_diff_shows_names_as_text()
  local before = { same = weights(2, 2), w = wb.array { 1, 2 }, ["\27[2J\u{9B}é"] = weights(1, 1) }
  local diff = assert(wb.diff(before, { same = weights(2, 2), w = wb.array { 1, 4 } }))
  equal(tostring(diff), table.concat({
    "Diff: 2 of 3 tensors differ",
    "changed: 'w', relative error 0.894, rmse 1.41, max error 2",
    [[removed: '\x1b[2J\xc2\x9bé']],
  }, "\n"))
  equal({ diff.w.max_error, diff.absent, diff.equal }, { 2.0, nil, false })
end

support.run(tests)

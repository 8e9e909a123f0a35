local wb = require "weightbox"
local support = require "support"
local raises, fails = support.raises, support.fails

local COLUMNS = 256

local function array(rows, columns, entry)
  local values = {}
  for i = 0, rows * columns - 1 do
    values[i + 1] = entry(i // columns, i % columns)
  end
  return wb.array(values, rows > 1 and { rows, columns } or { columns })
end

local weights = array(8, COLUMNS, function(row, column)
  return math.sin((row * COLUMNS + column) ^ 2)
end)

--- The sum over rows of the squared error in the output, for an input of ones in its first columns.
local function output_error(encoding, importance, columns)
  local found = assert(wb.quantize(weights, encoding, { importance = importance })):dequantize()
  local total = 0
  for row = 0, 7 do
    local sum = 0
    for i = row * COLUMNS + 1, row * COLUMNS + columns do
      sum = sum + found[i] - weights[i]
    end
    total = total + sum ^ 2
  end
  return total
end

local tests = {}

function tests.an_important_column_is_stored_more_exactly()
  local squares = array(1, COLUMNS, function(_, column)
    return column == 0 and 1e4 or 1
  end)
  assert(output_error("q4_k", squares, 1) < output_error("q4_k", nil, 1) / 4)
end

function tests.errors_cancel_where_inputs_move_together()
  local moments = array(COLUMNS, COLUMNS, function()
    return 1
  end)
  assert(output_error("iq3_s", moments, COLUMNS) < output_error("iq3_s", nil, COLUMNS) / 4)
end

function tests.bad_statistics_are_refused()
  local negative = array(1, COLUMNS, function()
    return -1
  end)
  raises("input 0 is %-1", wb.quantize, weights, "q4_k", { importance = negative })
  raises("importance has shape %[8, 256%]", wb.quantize, weights, "q4_k", { importance = weights })
  raises("importance must be", wb.quantize, weights, "q4_k", { importance = { 1 } })
  fails("importance matrix", wb.quantize(weights, "iq2_xs"))
end

support.run(tests)

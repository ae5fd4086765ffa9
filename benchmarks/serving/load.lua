-- For wrk: POSTs the file that is named after "--", and prints the totals as a last line of JSON.

local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  local file = assert(io.open(args[1], "rb"))
  wrk.method, wrk.body = "POST", file:read("*a")
  file:close()
  not_200 = 0
end

-- wrk's own count takes any status below 400 for a success.
function response(status)
  if status ~= 200 then
    not_200 = not_200 + 1
  end
end

function done(summary, latency)
  local errors, refused = summary.errors, 0
  for _, thread in ipairs(threads) do
    refused = refused + thread:get("not_200")
  end
  print(string.format(
    '{"requests": %d, "duration_us": %d, "p50_us": %d, "not_200": %d, "socket_errors": %d}',
    summary.requests, summary.duration, latency:percentile(50), refused,
    errors.connect + errors.read + errors.write + errors.timeout
  ))
end

# Frozen: see README.md.
node:
  fabricfit.io/topology: >-
    {"version":1,"resource":"nvidia.com/pgpu",
    "devices":[{"id":"0","pci":"0000:19:00.0"},{"id":"1"},{"id":"2"},{"id":"3"}],
    "partitions":[{"devices":["0","1"]},{"devices":["1","2"]},{"devices":["2","3"]}],
    "groups":[{"devices":["2","3"],"links":4},{"devices":["0","1"]}]}
  fabricfit.io/status: '{"version":1,"activates":true}'
  fabricfit.io/withhold: "0000:19:00.0=fan"
  fabricfit.io/withheld-by: >-
    {"version":1,"devices":{"0000:19:00.0":{"user":"ops","at":"2026-12-25T12:00:00Z","reason":"fan"}}}
  fabricfit.io/hold: >-
    {"version":1,"holds":[{"devices":["2","3"],"for":"gang default/ring","key":"staged:uid-member",
    "why":"starvation","deadline":"2100-01-01T00:00:00Z","priority":100,"since":"2026-12-25T12:00:00Z",
    "gang":"default/ring","backfillUntil":"2026-12-25T13:00:00Z"}]}
pod:
  fabricfit.io/gang-by: owner
  fabricfit.io/gang-domain: preferred
  fabricfit.io/gang-segment: "2"

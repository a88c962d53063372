# Frozen: see README.md.
node:
  fabricfit.io/topology: >-
    {"version":1,"resource":"nvidia.com/pgpu","devices":[
    {"id":"0","module":2,"pci":"0000:19:00.0","numa":0,"uuid":"GPU-5f0c"},
    {"id":"1","module":4,"pci":"0000:3b:00.0","numa":0},
    {"id":"2","module":1,"pci":"0000:4c:00.0","numa":0},
    {"id":"3","module":3,"pci":"0000:5d:00.0","numa":0},
    {"id":"4"},{"id":"5"},{"id":"6"},{"id":"7"},{"id":"8"},{"id":"9"},{"id":"10"},{"id":"11"}],
    "partitions":[{"id":4,"devices":["0","1"]},{"id":3,"devices":["2","3"]},
    {"id":8,"devices":["0"]},{"devices":["1"]}],
    "meshes":[{"cells":[["4","5"],["6","7"],["8","9"],["10","11"]],"sizes":[2,6]}]}
  fabricfit.io/status: >-
    {"version":1,"withheld":{"4":"Xid 79"},"active":[4],"unavailable":{"3":"a link is down"},
    "held":{"uid-gone":["6","7"]}}
  fabricfit.io/withhold: "0000:4c:00.0=fan, module:3"
  fabricfit.io/hold: >-
    {"version":1,"holds":[{"devices":["8","9"],"for":"default/train","key":"owner:uid-job",
    "why":"defrag","deadline":"2100-01-01T00:00:00Z","priority":100},
    {"devices":["10","11"],"for":"gang default/ring","key":"staged:gang:default/ring","why":"gang",
    "deadline":"2100-01-01T00:00:00Z"}]}
  fabricfit.io/restrictions: >-
    {"version":1,"restrictions":[{"source":"composable:health","withheld":{"5":"it is faulty"},
    "deadline":"2100-01-01T00:00:00Z"}]}
  fabricfit.io/moves: >-
    {"version":1,"moves":[{"owner":"uid-job","at":"2026-12-25T12:00:00Z","node":"b","devices":["0"]}]}
  fabricfit.io/logical-partition: >-
    {"version":1,"name":"ring-1","gang":"default/ring","nodes":2,"phase":"restoring",
    "since":"2026-12-25T12:00:00Z","instance":"instance-7","home":{"0":"shared","1":"other"},
    "sent":"2026-12-25T12:00:30Z"}
# Each of these replaces one annotation of that node.
blocked:
  fabricfit.io/status: '{"version":1,"blocked":"Fabric Manager is away"}'
active only:
  fabricfit.io/status: '{"version":1,"active":[8],"activeOnly":true}'
resting:
  fabricfit.io/restrictions: >-
    {"version":1,"restrictions":[{"source":"admission","blocked":"it is resting"}]}
withhold spellings:
  - "2=fan; 3"
  - "MODULE:1 = fan\n5D:00.0"
  - '["4c:00.0=fan", 3]'
  - '{"2": "fan", "00000000:5D:00.0": ""}'
pod:
  fabricfit.io/assignment: >-
    {"version":1,"uid":"uid-pod","node":"a","resource":"nvidia.com/pgpu","devices":["0","1"],"partition":4}
  fabricfit.io/expected-duration: 1h30m
  fabricfit.io/movable: "true"
  fabricfit.io/gang: ring
  fabricfit.io/gang-size: "4"
  fabricfit.io/own-partition: "true"
composability request:
  fabricfit.io/growth: '{"version":1,"uid":"uid-pod","pod":"default/train","deadline":"2100-01-01T00:00:00Z"}'

# Frozen: see README.md. The new settings of `fabricfit serve`.
request_timeout: 90s
room: {defrag: true}
gangs: {infer: [owner, kueue], topology_labels: [example.com/block, example.com/hall]}

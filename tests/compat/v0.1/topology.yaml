# Frozen: see README.md. A file for `fabricfit plugin --backend file`.
version: 1
resource: example.com/card
deviceNodes: [/dev/cardctl]
variables: {CARD_MODE: fabric}
devices:
  - {id: 0, pci: "19:00.0", deviceNodes: [/dev/card0], variables: {CARDS: a}}
  - {id: 1, deviceNodes: [/dev/card1], variables: {CARDS: b}, withheld: fan}
partitions:
  - {id: 1, devices: [0, 1]}

"""HGX boards whose NVSwitch partitions Fabric Manager switches on and off."""

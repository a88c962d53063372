"""Huawei Ascend chips, read and prepared through npu-smi."""

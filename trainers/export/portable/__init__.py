"""Holds the scripts that an ONNX export copies. They import nothing of taskpick's."""

"""Reads and checks gpuwheel.toml, or [tool.gpuwheel] in pyproject.toml.

It takes a settings file, a profile and flags, and gives a frozen `Settings`. The JSON Schema and
the settings reference are made from the same model.

Start reading at `model.py`, which declares the keys, and then at `loader.load_settings`. `kinds.py`
says how each kind of value is read.
"""

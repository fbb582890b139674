"""Each module here declares one command, under the name `command`.

A command takes flags, turns them into typed options, calls the module of the same name in
`gpuwheel.pipeline`, and shows the report. Start with init.py, which is a short example.
"""

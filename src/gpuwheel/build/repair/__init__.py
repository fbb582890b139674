"""Makes a wheel's binaries load wherever the wheel is installed.

It takes an unpacked wheel, changes it in place, and gives its new name and its binaries. Start with
`repair` in `linux`, which uses auditwheel, or in `windows`, which uses delvewheel.
"""

"""Builds on Windows with the machine's MSVC, which Microsoft's licence keeps us from downloading.

It takes another toolchain, and gives one whose tools have the Windows layout. Start with
`toolchain`. `toolsets` finds, chooses and activates an installed MSVC.
"""

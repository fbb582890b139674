"""Builds cells, or runs their commands, in a container of the user's image.

places.py sorts the cells into containers, and view.py decides what a container sees of this
machine. launch.py starts a second gpuwheel there, and inside.py is that one's side of the
connection. They exchange plain data, as messages.py writes it. Start with launch.py.
"""

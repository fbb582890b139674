"""gpuwheel.cli.commands"""

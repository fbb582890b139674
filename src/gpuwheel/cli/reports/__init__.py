"""gpuwheel.cli.reports"""

"""gpuwheel.compiler.graph"""

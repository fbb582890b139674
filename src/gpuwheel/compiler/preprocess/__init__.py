"""gpuwheel.compiler.preprocess"""

"""gpuwheel.compiler.reuse"""

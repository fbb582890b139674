project('saxpy', 'cpp', 'cuda')
python = import('python').find_installation(pure: false)
python.extension_module('saxpy', 'module.cpp', 'kernel.cu', dependencies: dependency('cuda'), install: true)

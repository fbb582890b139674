from gpuwheel.cli import main

main()

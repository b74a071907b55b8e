from rollwright.cli import main

main()

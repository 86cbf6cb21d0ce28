from flux.surfaces.cli.main import main

main()

from hmr.cli import main

main()

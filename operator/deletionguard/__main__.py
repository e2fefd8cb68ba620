from deletionguard.cli.main import main

main()

from dtolf_mpi.cli.main import main

main()

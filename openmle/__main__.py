from openmle.cli.main import main

main()

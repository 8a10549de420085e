from openmle.cli import main

main()

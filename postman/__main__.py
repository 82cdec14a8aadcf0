from postman.cli import main

main()

from postman.compat import main

main()

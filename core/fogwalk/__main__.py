from fogwalk.commands.table import main

main()

from omo_agents.cli import main

main()

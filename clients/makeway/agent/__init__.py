"""The node agent, and the supervisor that it starts for each command. Linux only."""

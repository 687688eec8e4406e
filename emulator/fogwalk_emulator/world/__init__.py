"""What a run is made of: the scenario, and the nodes, walks and tasks drawn from it."""

"""Every change to the rules and the lists, which a deployment keeps in its rules topic."""

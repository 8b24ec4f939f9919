"""The rules topic, which holds every change to the rules and the lists."""

"""What a console follows: the topics of a deployment, or the state of daily files."""

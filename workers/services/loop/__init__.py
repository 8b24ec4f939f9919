"""What the workers share: the life of a process, the transactional loop, and what it restores from."""

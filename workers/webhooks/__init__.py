"""What goes out: events to the shop's URL, and notices to people. The console sees to their delivery."""

"""Works out, from a sample of the data, the settings that the user left open."""

"""One module for each version of the schema. One that has been released is never edited."""

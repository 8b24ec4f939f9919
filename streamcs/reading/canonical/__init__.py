"""One form for all the spellings of an email, an address and the like, and the parts of such values."""

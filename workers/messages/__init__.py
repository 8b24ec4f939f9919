"""What is inside the topics' records, coming in and going out."""

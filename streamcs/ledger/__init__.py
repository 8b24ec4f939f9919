"""The one set of books: what decisions earned, in total, by period, by rule and against each rival."""

"""The methods text of an exam and of a study, generated from their summaries."""

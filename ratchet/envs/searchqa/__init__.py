"""Search-QA: answer a question from the passages that searches return."""

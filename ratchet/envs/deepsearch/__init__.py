"""Deep Search: answer a hard question by searching and reading pages."""

"""Samples replies from a policy, with torch or with vLLM."""

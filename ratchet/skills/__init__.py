"""Skill banks: their formats, retrieval, audits and writers."""

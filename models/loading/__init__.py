"""Finds and loads the files of Hugging Face models and LoRA adapters."""

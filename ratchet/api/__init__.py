"""The functions that `import ratchet` gives. They import the rest of Ratchet only when they are called."""

"""WebShop: its text interface, search and reward."""

"""Where `chronoforge train` sends its figures."""

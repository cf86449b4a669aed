"""What `chronoforge train` does between steps."""

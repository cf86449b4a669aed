"""Run configuration: its schema, and loading it from YAML."""

"""A bundle as something that pip installs."""

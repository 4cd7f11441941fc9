"""What a bundle is made of, and how it is read and written."""

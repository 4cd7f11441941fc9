"""What a build takes from elsewhere: digest-pinned downloads, and the edits made to them."""

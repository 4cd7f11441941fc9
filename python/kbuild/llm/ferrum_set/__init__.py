"""The built-in units as the ferrum engine links them: libraries, manifests and a lock."""

"""Keys, envelopes and statements: who signed what."""

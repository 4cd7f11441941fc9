"""What changed between two bundles, wheels or libraries."""

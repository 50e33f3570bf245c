"""What several patches have in common."""

"""What the check runs inside the server's processes."""

"""What every other part may use. A serving process imports little of it, so this file stays empty."""

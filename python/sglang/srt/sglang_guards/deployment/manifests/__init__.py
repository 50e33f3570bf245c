"""The YAML forms of a deployment, each turned into the commands that it would run."""

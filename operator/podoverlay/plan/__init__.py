"""What the commands work out, with no cluster and no terminal."""

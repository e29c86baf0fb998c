"""What the linear and the network solvers share. B counts the members of a batch."""

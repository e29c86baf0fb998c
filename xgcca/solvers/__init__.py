"""Functions from arrays to frozen results, written against the Array API alone."""

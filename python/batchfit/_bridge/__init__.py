"""What carries a call to the compiled core and to a worker, and the result back."""

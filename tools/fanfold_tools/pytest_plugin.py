"""What fanfold adds to pytest."""

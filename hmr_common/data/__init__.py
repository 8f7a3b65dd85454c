"""Reading tables and images into rows."""

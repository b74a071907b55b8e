"""Where runs execute: in processes of their own, in this one, or on a Ray cluster."""

"""What crosses the link: protocol v1's messages, and arrays and spaces in them."""

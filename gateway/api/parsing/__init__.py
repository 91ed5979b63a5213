"""What the APIs share in reading a request: its options, content, tools and response format."""

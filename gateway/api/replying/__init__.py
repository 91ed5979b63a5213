"""What the APIs share in sending a reply, whole or streamed, with its report of changes and omissions."""

"""What a record says: definitions, fates, chains, sizes and cuts. `image.Image` is the way in."""

"""What keepmark stores: the `.keepmark` file and the cache of compiled marks."""

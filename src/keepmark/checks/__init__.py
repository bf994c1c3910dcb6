"""A file for each rule, which takes an image and the policy and yields findings. `table` lists them."""
